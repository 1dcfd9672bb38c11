/* Catches slips in a new row of the settings table, and a reference page that lags behind it. */
#include <limits.h>

#include "server/config/reference.h"
#include "server/config/stages.h"
#include "t/unit/config_fixture.h"

static char page_path[PATH_MAX];

START_TEST(each_field_has_its_rows_type)
{
    static const size_t sizes[TYPE_ANY + 1] = {
        [TYPE_BOOL] = sizeof(bool),
        [TYPE_SWITCH] = sizeof(bool),
        [TYPE_TRISTATE] = sizeof(enum tristate),
        [TYPE_INT] = sizeof(int64_t),
        [TYPE_SIZE] = sizeof(int64_t),
        [TYPE_MILLIS] = sizeof(int64_t),
        [TYPE_SECONDS] = sizeof(int64_t),
        [TYPE_RATE] = sizeof(double),
        [TYPE_WAITS] = sizeof(struct int_list),
        [TYPE_TEXT] = sizeof(char *),
        [TYPE_PEM] = sizeof(char *),
        [TYPE_LIST] = sizeof(struct text_list),
        [TYPE_PEM_LIST] = sizeof(struct text_list),
        [TYPE_PAIRS] = sizeof(struct pair_list),
        [TYPE_LOG_LEVEL] = sizeof(enum log_level),
    };
    static const char *const tables[] = {
        [OWNER_INTERFACE] = "smtpInterfaces.*.",
        [OWNER_ZONE] = "zones.*.",
        [OWNER_RELAY] = "zones.*.relays.*.",
        [OWNER_DOMAIN] = "domainConfig.*.",
        [OWNER_PROVIDER] = "providers.*.",
        [OWNER_NOTICE] = "plugins.core/email-bounce.zoneConfig.*.",
    };
    for (const struct setting *row = settings; row->path != NULL; row++) {
        if (row->owner == OWNER_NONE)
            continue;
        bool placed = row->owner == OWNER_TOP ? strchr(row->path, '*') == NULL
                                              : span_starts(span_of(row->path), tables[row->owner]);
        ck_assert_msg(placed && row->size == sizes[row->type], "%s", row->path);
        for (const struct setting *other = settings; other < row; other++) {
            ck_assert_msg(other->owner != row->owner || other->offset != row->offset,
                          "%s and %s share a field", other->path, row->path);
        }
    }
}
END_TEST

START_TEST(each_row_is_reached_and_accepts_its_default)
{
    struct buf errors = { 0 };
    struct report report = { .errors = &errors };
    for (const struct setting *row = settings; row->path != NULL; row++) {
        struct toml *root = toml_new(TOML_TABLE, (struct toml_place){ 0 });
        struct toml *node = root;
        for (struct span path = span_of(row->path); path.len > 0;)
            node = toml_put(node, span_cut(&path, '.'), toml_new(TOML_TABLE, root->place));
        ck_assert_msg(setting_for(node) == row, "an earlier row hides %s", row->path);
        ck_assert_msg(row->effect != EFFECT_WORKS || row->help[0] != '\0', "%s", row->path);
        ck_assert_msg(!row->zero_is_default || row->fallback != NULL, "%s", row->path);
        if (row->fallback != NULL) {
            toml_reset(node, TOML_STRING);
            toml_set_text(node, span_of(row->fallback));
            value_from_text(row, node);
            value_check(row, node, &report);
        }
        toml_free(root);
    }
    ck_assert_str_eq(buf_text(&errors), "");
    buf_free(&errors);
}
END_TEST

static char *read_page(void)
{
    FILE *file = fopen(page_path, "r");
    ck_assert_msg(file != NULL, "cannot read docs/reference/settings.md: set srcdir");
    char *page = NULL;
    size_t size = 0;
    ck_assert_int_gt(getdelim(&page, &size, '\0', file), 0);
    fclose(file);
    return page;
}

/* The widest words are for what anyone may know. */
START_TEST(a_secret_goes_to_one_role_or_to_those_that_use_redis)
{
    for (const struct setting *row = settings; row->path != NULL; row++) {
        unsigned roles = row->readers & ~(unsigned)(FOR_SCRIPTS | FOR_LIMITER);
        /* Senders make SRS addresses, and the queue process reverses them. */
        if (strcmp(row->path, "plugins.core/srs.secret") == 0)
            ck_assert_uint_eq(row->readers, FOR_QUEUE | FOR_SENDER);
        else
            ck_assert_msg(!row->secret || (roles & (roles - 1)) == 0, "%s", row->path);
    }
}
END_TEST

START_TEST(the_reference_page_is_current)
{
    char *page = read_page();
    FILE *file = must_allocate(fmemopen(page, strlen(page), "r"));
    struct buf renewed = { 0 };
    ck_assert(reference_renew(file, &renewed));
    ck_assert_msg(strcmp(page, buf_text(&renewed)) == 0, "stale: run `make update-docs`");
    fclose(file);
    buf_free(&renewed);
    free(page);
}
END_TEST

START_TEST(the_pages_example_loads_cleanly)
{
    char *page = read_page();
    struct span rest = span_of(strstr(page, "```toml\n"));
    span_cut(&rest, '\n');
    char *example = span_dup(span_cut(&rest, '`'));
    ck_assert_ptr_nonnull(config_zone(load_text(example), "partner"));
    ck_assert_str_eq(load_warnings(), "");
    free(example);
    free(page);
}
END_TEST

void add_tests(TCase *tests)
{
    const char *srcdir = getenv("srcdir");
    char *path = xasprintf("%s/docs/reference/settings.md", srcdir != NULL ? srcdir : "..");
    if (realpath(path, page_path) == NULL)
        page_path[0] = '\0';
    free(path);
    add_config_fixture(tests);
    tcase_add_test(tests, each_field_has_its_rows_type);
    tcase_add_test(tests, each_row_is_reached_and_accepts_its_default);
    tcase_add_test(tests, a_secret_goes_to_one_role_or_to_those_that_use_redis);
    tcase_add_test(tests, the_reference_page_is_current);
    tcase_add_test(tests, the_pages_example_loads_cleanly);
}
