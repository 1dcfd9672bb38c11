#include "proto/dmarc.h"

#include "proto/tag_list.h"

bool dmarc_is_record(struct span text)
{
    return tag_list_opens_with(text, "v", "DMARC1");
}

static bool is_policy(struct span word)
{
    return span_is(word, "none") || span_is(word, "quarantine") || span_is(word, "reject");
}

static bool has_valid_alignment(struct span record, const char *tag)
{
    struct span mode;
    return !tag_list_find(record, tag, &mode) || span_is(mode, "r") || span_is(mode, "s");
}

static bool has_valid_addresses(struct span record, const char *tag)
{
    struct span list = { 0 };
    tag_list_find(record, tag, &list);
    while (list.len > 0) {
        struct span uri = span_trim(span_cut(&list, ','));
        if (!span_starts(uri, "mailto:") && !span_starts(uri, "https:"))
            return false;
    }
    return true;
}

const char *dmarc_read(struct span record, struct dmarc_policy *policy)
{
    *policy = (struct dmarc_policy){ 0 };
    const char *problem = tag_list_check(record);
    if (problem != NULL)
        return problem;
    tag_list_find(record, "p", &policy->own);
    policy->subdomains = policy->own;
    tag_list_find(record, "sp", &policy->subdomains);
    if (!is_policy(policy->own) || !is_policy(policy->subdomains))
        return "p= and any sp= must be none, quarantine or reject";
    if (!has_valid_alignment(record, "adkim") || !has_valid_alignment(record, "aspf"))
        return "adkim= and aspf= must be r or s";
    if (!has_valid_addresses(record, "rua") || !has_valid_addresses(record, "ruf"))
        return "addresses in rua= and ruf= must start with mailto:";
    struct span text;
    uint64_t percent;
    if (tag_list_find(record, "pct", &text) && (!span_to_u64(text, &percent) || percent > 100))
        return "pct= must be from 0 to 100";
    return NULL;
}
