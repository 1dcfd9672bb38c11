#include "proto/client_attributes.h"

#include <arpa/inet.h>
#include <string.h>

#include "proto/dsn_parameters.h"

enum { VALUE_LIMIT = 255 };

static const char *const kept_names[ATTRIBUTES] = {
    [ATTRIBUTE_NAME] = "NAME", [ATTRIBUTE_ADDR] = "ADDR",   [ATTRIBUTE_PORT] = "PORT",
    [ATTRIBUTE_HELO] = "HELO", [ATTRIBUTE_LOGIN] = "LOGIN",
};

static bool is_listed(const char *names, struct span name)
{
    for (struct span rest = span_of(names); rest.len > 0;) {
        struct span listed = span_cut(&rest, ' ');
        if (listed.len == name.len && strncasecmp(listed.ptr, name.ptr, name.len) == 0)
            return true;
    }
    return false;
}

static bool decode(struct span encoded, struct buf *out)
{
    xtext_decode(encoded, out);
    struct span text = buf_peek(out);
    return text.len <= VALUE_LIMIT && !span_has_control(text) && span_is_utf8(text);
}

static bool is_well_formed(enum attribute which, const char *value)
{
    struct in6_addr bytes;
    uint64_t port;
    if (which == ATTRIBUTE_ADDR)
        return inet_pton(AF_INET, value, &bytes) == 1 || inet_pton(AF_INET6, value, &bytes) == 1;
    if (which == ATTRIBUTE_PORT)
        return span_to_u64(span_of(value), &port) && port <= UINT16_MAX;
    return which == ATTRIBUTE_LOGIN || strchr(value, ' ') == NULL;
}

static bool set_value(struct client_attributes *set, enum attribute which, struct span value)
{
    bool unavailable = span_is(value, "[UNAVAILABLE]") || span_is(value, "[TEMPUNAVAIL]");
    if (which == ATTRIBUTE_ADDR && span_starts(value, "IPV6:"))
        value = span_skip(value, strlen("IPV6:"));
    free(set->values[which]);
    set->values[which] = unavailable ? xstrdup("") : span_dup(value);
    return unavailable || is_well_formed(which, set->values[which]);
}

static bool add_word(struct client_attributes *set, struct span word, const char *names)
{
    struct span encoded = word;
    struct span name = span_cut(&encoded, '=');
    struct buf value = { 0 };
    bool valid = name.len < word.len && is_listed(names, name) && decode(encoded, &value);
    for (enum attribute which = 0; valid && which < ATTRIBUTES; which++)
        if (span_is(name, kept_names[which]))
            valid = set_value(set, which, buf_peek(&value));
    buf_free(&value);
    return valid;
}

bool client_attributes_add(struct client_attributes *set, struct span words, const char *names)
{
    struct client_attributes added = { 0 };
    bool valid = words.len > 0;
    for (; valid && words.len > 0; words = span_trim(words))
        valid = add_word(&added, span_cut(&words, ' '), names);
    for (enum attribute which = 0; valid && which < ATTRIBUTES; which++) {
        if (added.values[which] == NULL)
            continue;
        free(set->values[which]);
        set->values[which] = added.values[which];
        added.values[which] = NULL;
    }
    client_attributes_free(&added);
    return valid;
}

const char *client_attribute(const struct client_attributes *set, enum attribute which)
{
    return null_if_empty(set->values[which]);
}

void client_attributes_free(struct client_attributes *set)
{
    for (enum attribute which = 0; which < ATTRIBUTES; which++)
        free(set->values[which]);
    *set = (struct client_attributes){ 0 };
}
