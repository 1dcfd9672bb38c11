#include "proto/suppression_csv.h"

#include <string.h>

#include "t/unit/unit.h"

/* Each entry as "address/list/reason ", or else the fault. */
static const char *import(struct span file)
{
    static struct buf result;
    struct buf error = { 0 };
    struct suppression_csv *csv = suppression_csv_open(file);
    buf_clear(&result);
    for (json_t *entries; (entries = suppression_csv_next(csv, &error)) != NULL;) {
        struct suppression_entry entry;
        for (size_t i = 0; i < json_array_size(entries); i++) {
            ck_assert(suppression_entry_read(json_array_get(entries, i), &entry, &error));
            buf_printf(&result, "%s/%s/%s ", entry.address, entry.list,
                       suppression_reason_name(entry.reason));
        }
        json_decref(entries);
    }
    buf_append(&result, buf_peek(&error));
    buf_free(&error);
    suppression_csv_free(&csv);
    return buf_text(&result);
}

#define BOTH "ann@a.test/news/unsubscribe bob@b.test//dead "
#define PLAIN "ann@a.test//manual bob@b.test//manual "

static const struct {
    const char *file, *result;
} files[] = {
    { "address,list,reason\nann@a.test,news,unsubscribe\nbob@b.test,,dead\n", BOTH },
    { "\ufeffReason;E-Mail Address;List-Id\r\n\r\nUnsubscribed;Ann@A.test ;News <NEWS>\r\n;;\r\n"
      "Hard bounce;mailto:bob@b.test",
      BOTH },
    { "sep=;\rOur list\r\"list\";\"email\";reason;Note\r"
      "news;\"\"\"Doe; Ann\"\" <ann@a.test>\";unsubscribe;\"two\nlines\"\r;bob@b.test;dead;;;",
      BOTH },
    { "Address\tEmail\n1 High St, Town\tann@a.test\n\tJ\xf6rg <bob@b.test>\n", PLAIN },
    { "Doe, Ann <ann@a.test>\n\n\"Bob\" <bob@b.test>;\n", PLAIN },
    { "email\n\"\"\"ann\"\"@a.test\"\nbob@b.test.", PLAIN },
    { "email\nJo\u0308rg@B\u00dcCHER.test", "j\u00f6rg@xn--bcher-kva.test//manual " },
    { "email,created\nann@a.test,2027/01/31\nbob@b.test,2027-01-31 09:30", PLAIN },
    { "", "" },
    { "email,note\nann@a.test,\"1\r\n2\"\nbob,", "line 4: the address \"bob\" is not valid" },
    { "email,reason\nann@a.test,why", "line 2: the reason \"why\" is not valid" },
    { "email,expires\nann@a.test,01/02/2027", "line 2: the expires \"01/02/2027\" is not valid" },
    { "email,list\n,news", "line 2: the address \"\" is not valid" },
    { "email,note\nann@a.test,\"1\nbob@b.test,2", "line 2: a quotation mark is never closed" },
    { "email,list\nann@a.test,a,b", "line 2: it has more cells" },
    { "email\nj\xf6rg@a.test", "line 2: it is not in UTF-8" },
    { "email,recipient\nann@a.test,bob@b.test", "line 1: two columns" },
    { "ann@a.test\tnews", "line 1: it has several cells" },
    { "ann@a.test,news", "line 1: the address" },
    { "PK\x03\x04", "line 1: this is a workbook" },
};

START_TEST(files_are_read_as_spreadsheets_save_them)
{
    char *result = xstrdup(import(span_of(files[_i].file)));
    if (span_starts(span_of(files[_i].result), "line"))
        result[strnlen(result, strlen(files[_i].result))] = '\0';
    ck_assert_str_eq(result, files[_i].result);
    free(result);
}
END_TEST

START_TEST(utf16_is_read_in_either_byte_order)
{
    struct buf file = { 0 };
    buf_append_text(&file, _i == 0 ? "\xff\xfe" : "\xfe\xff");
    for (const char *each = files[0].file; *each != '\0'; each++) {
        char pair[2] = { 0 };
        pair[_i] = *each;
        buf_append(&file, (struct span){ pair, sizeof pair });
    }
    ck_assert_str_eq(import(buf_peek(&file)), BOTH);
    buf_free(&file);
}
END_TEST

START_TEST(an_export_holds_no_formula_and_reads_back)
{
    const struct suppression_entry entries[] = {
        { "=1+1@a.test", "@sum(1;2)", REASON_MANUAL, 0, 0 },
        { "'-a@a.test", "+\"x\",y", REASON_UNSUBSCRIBE, 1, 1798761600000 },
    };
    struct buf file = { 0 };
    buf_append_text(&file, SUPPRESSION_CSV_HEADER);
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        suppression_csv_append(&entries[i], &file);
    ck_assert_str_eq(buf_text(&file), SUPPRESSION_CSV_HEADER
                     "'=1+1@a.test,\"'@sum(1;2)\",manual,,\r\n"
                     "''-a@a.test,\"'+\"\"x\"\",y\",unsubscribe,1970-01-01T00:00:00.001Z,"
                     "2027-01-01T00:00:00.000Z\r\n");
    ck_assert_str_eq(import(buf_peek(&file)),
                     "=1+1@a.test/@sum(1;2)/manual '-a@a.test/+\"x\",y/unsubscribe ");
    buf_free(&file);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, files_are_read_as_spreadsheets_save_them, 0, COUNT_OF(files));
    tcase_add_loop_test(tests, utf16_is_read_in_either_byte_order, 0, 2);
    tcase_add_test(tests, an_export_holds_no_formula_and_reads_back);
}
