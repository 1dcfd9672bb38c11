#include "server/ctl/settings.h"

#include <unistd.h>

#include "server/ctl/output.h"

const char *from_environment(const char *name)
{
    return null_if_empty(getenv(name));
}

const char *settings_file(const char *given)
{
    const char *named = given != NULL ? given : from_environment("GODWIT_CONFIG");
    if (named != NULL)
        return named;
    return access(GODWIT_CONFIG_FILE, R_OK) == 0 ? GODWIT_CONFIG_FILE : NULL;
}

struct config *settings_load(const char *given)
{
    struct buf errors = { 0 };
    bool warned = log_enabled(LEVEL_WARN);
    if (warned)
        log_set_level(LEVEL_ERROR);
    struct config *config =
        config_load(&(struct config_source){ .file = settings_file(given) }, &errors);
    if (warned)
        log_set_level(LEVEL_INFO);
    complain_lines(buf_peek(&errors));
    buf_free(&errors);
    return config;
}
