#include "server/config/rule_file.h"

#include "base/text_file.h"

enum { FILE_MEGABYTES = 1 };

struct reply_rules *rule_file_load(const char *path, struct buf *errors)
{
    if (path == NULL)
        return reply_rules_parse(reply_rules_built_in, "built-in rules");
    struct buf text = { 0 };
    struct reply_rules *rules = NULL;
    const char *cause = text_file_read(path, FILE_MEGABYTES, &text);
    if (cause == NULL)
        rules = reply_rules_parse(buf_peek(&text), path);
    else
        buf_printf(errors, "bouncesFile: cannot read reply rules from %s: %s\n", path, cause);
    buf_free(&text);
    return rules;
}
