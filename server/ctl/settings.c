#include "server/ctl/settings.h"

#include <unistd.h>

#include "server/ctl/output.h"

const char *settings_file(const char *given)
{
    const char *from_environment = getenv("GODWIT_CONFIG");
    if (given != NULL)
        return given;
    if (from_environment != NULL && *from_environment != '\0')
        return from_environment;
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
