#include "t/unit/config_fixture.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static struct {
    const char *overrides[16];
    size_t override_count;
    struct config *config;
    struct buf errors;
    char warnings[8192];
} fixture;

/* Stands in for the C library's, so that no test depends on what this machine is called. */
int gethostname(char *name, size_t len)
{
    return span_copy(name, len, SPAN("machine.test")) ? 0 : -1;
}

static void forget_loader_variables(void)
{
    for (size_t i = 0; environ[i] != NULL;) {
        struct span rest = span_of(environ[i]);
        char *name = span_dup(span_cut(&rest, '='));
        if (span_starts(span_of(name), "APPCONF_") || span_starts(span_of(name), "NODE_"))
            unsetenv(name);
        else
            i++;
        free(name);
    }
}

static void tear_down(void)
{
    config_free(&fixture.config);
    buf_free(&fixture.errors);
    fixture.override_count = 0;
}

void add_config_fixture(TCase *tests)
{
    add_folder_fixture(tests);
    tcase_add_checked_fixture(tests, forget_loader_variables, tear_down);
}

void write_file(const char *path, const char *text)
{
    for (const char *slash = strchr(path, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        char *folder = span_dup((struct span){ path, (size_t)(slash - path) });
        mkdir(folder, 0700);
        free(folder);
    }
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    fputs(text, file);
    ck_assert_int_eq(fclose(file), 0);
}

void add_override(const char *assignment)
{
    ck_assert_uint_lt(fixture.override_count, COUNT_OF(fixture.overrides));
    fixture.overrides[fixture.override_count++] = assignment;
}

const struct config *try_file(const char *path)
{
    config_free(&fixture.config);
    buf_clear(&fixture.errors);
    int log = open("warnings.log", O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    ck_assert_int_ge(log, 0);
    log_set_output(log, LOG_AS_LINES);
    struct config_source source = { path, { fixture.overrides, fixture.override_count } };
    fixture.config = config_load(&source, &fixture.errors);
    memset(fixture.warnings, 0, sizeof fixture.warnings);
    ck_assert_int_ge(pread(log, fixture.warnings, sizeof fixture.warnings - 1, 0), 0);
    ck_assert((fixture.config == NULL) == (buf_len(&fixture.errors) > 0));
    return fixture.config;
}

const struct config *try_text(const char *toml)
{
    write_file("main.toml", toml);
    return try_file("main.toml");
}

const struct config *load_text(const char *toml)
{
    ck_assert_msg(try_text(toml) != NULL, "%s", load_errors());
    return fixture.config;
}

const char *load_errors(void)
{
    return buf_text(&fixture.errors);
}

const char *load_warnings(void)
{
    return fixture.warnings;
}
