#include "proto/tag_list.h"

#include <ctype.h>
#include <string.h>

enum { MOST_TAGS = 64 };

static bool find(struct span list, struct span name, struct span *value)
{
    while (list.len > 0) {
        struct span entry = span_cut(&list, ';');
        if (span_equal(span_trim(span_cut(&entry, '=')), name)) {
            *value = span_trim(entry);
            return true;
        }
    }
    return false;
}

static bool is_tag_name(struct span name)
{
    for (size_t i = 0; i < name.len; i++)
        if (!isalnum((unsigned char)name.ptr[i]) && name.ptr[i] != '_')
            return false;
    return name.len > 0 && isalpha((unsigned char)name.ptr[0]);
}

const char *tag_list_check(struct span list)
{
    for (size_t count = 0; span_trim(list).len > 0; count++) {
        struct span entry = span_cut(&list, ';'), value = entry;
        struct span name = span_trim(span_cut(&value, '='));
        if (!is_tag_name(name) || memchr(entry.ptr, '=', entry.len) == NULL)
            return "an entry is not NAME=VALUE";
        if (find(list, name, &value))
            return "a tag is given twice";
        if (count == MOST_TAGS)
            return "it has too many tags";
    }
    return NULL;
}

bool tag_list_find(struct span list, const char *name, struct span *value)
{
    return find(list, span_of(name), value);
}

bool tag_list_opens_with(struct span list, const char *name, const char *value)
{
    struct span found;
    return tag_list_find(span_cut(&list, ';'), name, &found) && span_equal(found, span_of(value));
}

bool tag_value_lists(struct span value, const char *word)
{
    while (value.len > 0)
        if (span_is(span_trim(span_cut(&value, ':')), word))
            return true;
    return false;
}
