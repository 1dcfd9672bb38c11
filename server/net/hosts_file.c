#include "server/net/hosts_file.h"

#include "base/text_file.h"

static struct span next_word(struct span *line)
{
    *line = span_trim(*line);
    size_t len = 0;
    while (len < line->len && line->ptr[len] != ' ' && line->ptr[len] != '\t')
        len++;
    struct span word = span_head(*line, len);
    *line = span_skip(*line, len);
    return word;
}

static bool has_word(struct span words, const char *name)
{
    for (struct span word; (word = next_word(&words)).len > 0;)
        if (span_is(word, name))
            return true;
    return false;
}

bool hosts_file_find(struct span text, const char *name, enum dns_type type,
                     struct dns_answer *answer)
{
    bool listed = false;
    while (text.len > 0) {
        struct span comment = text_next_line(&text), names = span_cut(&comment, '#');
        struct span first = next_word(&names);
        struct endpoint address;
        if (!has_word(names, name) || !endpoint_parse(first, 0, &address))
            continue;
        listed = true;
        if (type == DNS_A && address.any.sa_family == AF_INET)
            dns_answer_add_address(answer, type, &address.v4.sin_addr);
        else if (type == DNS_AAAA && address.any.sa_family == AF_INET6)
            dns_answer_add_address(answer, type, &address.v6.sin6_addr);
    }
    return listed;
}
