#include "server/ctl/filter.h"

#include <string.h>

const struct command_option filter_options[] = {
    { "sender", "ADDRESS", "from this sender; * is any text, <> the null sender" },
    { "user", "NAME", "submitted by this user" },
    { "tenant", "NAME", "of this tenant" },
    { "tag", "TAG", "with this tag" },
    { "message-id", "ID", "with this Message-ID" },
    { "recipient", "ADDRESS", "to this recipient" },
    { "domain", "DOMAIN", "to this domain" },
    { "zone", "ZONE", "in this zone" },
    { "reply", "TEXT", "with this in the last reply" },
    { "subject", "TEXT", "with this in the subject" },
    { "older-than", "AGE", "such as 90s, 2h or 1d" },
    { "newer-than", "AGE", "likewise" },
    { "seq", "SEQ", "at this position among the recipients, such as 001" },
    { 0 },
};

static const char *key_for(const char *option)
{
    if (strcmp(option, "message-id") == 0)
        return "messageId";
    if (strcmp(option, "older-than") == 0)
        return "olderThan";
    return strcmp(option, "newer-than") == 0 ? "newerThan" : option;
}

json_t *filter_given(const struct arguments *arguments)
{
    json_t *filter = json_object();
    for (const struct command_option *each = filter_options; each->name != NULL; each++)
        json_set_text(filter, key_for(each->name), option_text(arguments, each->name));
    json_set_text(filter, "state", option_text(arguments, "state"));
    json_set_text(filter, "provider", option_text(arguments, "provider"));
    return filter;
}

bool filter_matches_all(json_t *filter)
{
    const char *key;
    json_t *value;
    json_object_foreach (filter, key, value) {
        const char *text = json_string_value(value);
        /* Not all mail has a user, a tenant or a tag, so there * says something. */
        if (strcmp(key, "user") == 0 || strcmp(key, "tenant") == 0 || strcmp(key, "tag") == 0 ||
            text[strspn(text, "*@ ")] != '\0')
            return false;
    }
    return true;
}
