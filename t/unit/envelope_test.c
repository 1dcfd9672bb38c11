#include "t/unit/unit.h"

#include "storage/bson_json.h"
#include "storage/envelope.h"

static struct span bytes_of(const bson_t *document)
{
    return (struct span){ (const char *)bson_get_data(document), document->len };
}

static bson_t *from_json(const char *json)
{
    return must_allocate(bson_new_from_json((const uint8_t *)json, -1, NULL));
}

static bool is_valid_bson(struct span document)
{
    bson_t view;
    return bson_init_static(&view, (const uint8_t *)document.ptr, document.len) &&
           bson_validate(&view, BSON_VALIDATE_UTF8 | BSON_VALIDATE_UTF8_ALLOW_NULL, NULL);
}

/* Takes the steps that intake takes. */
static void encode(const struct envelope *envelope, struct span header, struct buf *out)
{
    struct buf arrival = { 0 }, summary = { 0 };
    envelope_encode_arrival(envelope, &arrival);
    envelope_encode_summary(header, SPAN(""), &summary);
    json_t *object = bson_to_json_object(buf_peek(&arrival));
    json_object_update_new(object, bson_to_json_object(buf_peek(&summary)));
    json_set_int(object, "bodySize", envelope->body_size);
    envelope_encode_json(object, header, out);
    json_decref(object);
    buf_free(&arrival);
    buf_free(&summary);
}

START_TEST(what_is_written_is_read_back)
{
    const struct envelope written = {
        .id = "1a",
        .from = "",
        .trans_host = "caf\xe9",
        .tls_version = "TLSv1.3",
        .tls_cipher = "AES",
        .body_hash = "hash",
        .time_ms = INT64_C(1798166104845),
        .body_size = INT64_C(5000000000),
        .smtputf8 = true,
    };
    struct buf document = { 0 };
    encode(&written, SPAN("Message-ID:\r\n <a@b>\r\n"), &document);
    struct envelope read;
    ck_assert(envelope_decode(buf_peek(&document), &read));
    ck_assert_pstr_eq(read.id, "1a");
    ck_assert_pstr_eq(read.from, "");
    ck_assert_pstr_eq(read.trans_host, "caf?");
    ck_assert_pstr_eq(read.tls_version, "TLSv1.3");
    ck_assert_pstr_eq(read.tls_cipher, "AES");
    ck_assert_pstr_eq(read.body_hash, "hash");
    ck_assert_pstr_eq(read.message_id, "<a@b>");
    ck_assert(read.origin == NULL && read.user == NULL && read.smtputf8);
    ck_assert(read.time_ms == written.time_ms && read.body_size == written.body_size);
    buf_free(&document);
}
END_TEST

START_TEST(every_header_byte_survives_as_valid_bson)
{
    static const char *const names[] = { "From", "To", "Message-ID", "X-FBL", "\xc3\xff" };
    struct buf header = { 0 };
    struct buf document = { 0 };
    struct buf back = { 0 };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        buf_printf(&header, "%s: \xff@\xfe\r\n\t", names[i]);
        for (int byte = 0; byte < 256; byte++)
            if (byte != '\r' && byte != '\n')
                buf_append_byte(&header, (char)byte);
        buf_append_text(&header, "\r\n");
    }
    encode(&(struct envelope){ 0 }, buf_peek(&header), &document);
    ck_assert(is_valid_bson(buf_peek(&document)));
    envelope_header(buf_peek(&document), &back);
    ck_assert(span_equal(buf_peek(&back), buf_peek(&header)));
    buf_free(&header);
    buf_free(&document);
    buf_free(&back);
}
END_TEST

START_TEST(endless_address_lists_are_cut_short)
{
    struct buf header = { 0 };
    struct buf document = { 0 };
    buf_append_text(&header, "To: ");
    for (int i = 0; i < 100000; i++)
        buf_append_text(&header, "a@b,");
    buf_append_text(&header, "\r\n");
    encode(&(struct envelope){ 0 }, buf_peek(&header), &document);
    ck_assert_uint_lt(buf_len(&document), buf_len(&header) + 20000);
    buf_free(&header);
    buf_free(&document);
}
END_TEST

static const struct line_row {
    const char *json, *header;
} foreign_lines[] = {
    { "\"A: \\u00e9\\u20ac\"", "A: \xe9\xac\r\n" },
    { "\"A: \\ud83d\\ude01\"", "A: \x3d\x01\r\n" },
    { "\"A: 1\\n 2\\r\\n\\t3\\r\\n\"", "A: 1\r\n 2\r\n\t3\r\n" },
    { "\"A: 1\\r\\n\\r\\nB: 2\\rC\"", "A: 1B: 2C\r\n" },
    { "\"A: 1\\u010d\\u010aB: 2\"", "A: 1B: 2\r\n" },
    { "\"\\r\\n A: 1\"", "A: 1\r\n" },
    { "\"\"", "" },
    { "7", "" },
};

START_TEST(a_foreign_line_stays_one_field)
{
    char *json = xasprintf("{\"headers\": [null, {\"line\": %s}]}", foreign_lines[_i].json);
    bson_t *document = from_json(json);
    struct buf header = { 0 };
    envelope_header(bytes_of(document), &header);
    assert_span(buf_peek(&header), foreign_lines[_i].header);
    buf_free(&header);
    bson_destroy(document);
    free(json);
}
END_TEST

START_TEST(foreign_types_are_tolerated)
{
    bson_t *document = from_json("{\"from\": false, \"tls\": true, \"dkim\": null, \"user\": 5,"
                                 " \"time\": {\"$numberLong\": \"12\"}, \"bodySize\": 1e300}");
    struct envelope read;
    ck_assert(envelope_decode(bytes_of(document), &read));
    ck_assert_pstr_eq(read.from, "");
    ck_assert(read.user == NULL && read.tls_version == NULL);
    ck_assert(read.time_ms == 12 && read.body_size == 0);
    ck_assert(!envelope_decode(span_head(bytes_of(document), 20), &read));
    ck_assert(!envelope_decode(SPAN(""), &read));
    bson_destroy(document);
}
END_TEST

START_TEST(the_envelope_wins_over_the_row)
{
    bson_t *envelope = from_json("{\"mxPort\": 1}");
    bson_t *row = from_json("{\"mxPort\": 2, \"skipBounce\": true}");
    bson_iter_t found;
    ck_assert(envelope_find(bytes_of(envelope), bytes_of(row), "mxPort", &found));
    ck_assert_int_eq(bson_iter_as_int64(&found), 1);
    ck_assert(envelope_find(SPAN(""), bytes_of(row), "skipBounce", &found));
    ck_assert(!envelope_find(bytes_of(envelope), SPAN(""), "skipBounce", &found));
    bson_destroy(envelope);
    bson_destroy(row);
}
END_TEST

START_TEST(only_an_unusual_envelope_has_extras)
{
    struct envelope written = { .id = "1a",
                                .from = "a@b",
                                .to = (const char *[]){ "c@d" },
                                .to_count = 1,
                                .tls_version = "TLSv1.3",
                                .body_hash = "hash",
                                .time_ms = 1 };
    struct buf document = { 0 };
    encode(&written, SPAN("Message-ID: <a@b>\r\nDate: now\r\n"), &document);
    struct envelope read;
    ck_assert(envelope_decode(buf_peek(&document), &read));
    ck_assert_uint_eq(read.extras.len, 0);
    buf_free(&document);

    static const char *const unusual[] = { "{\"id\": \"1a\", \"mx\": \"host\"}",
                                           "{\"mx\": [\"host\"], \"to\": []}" };
    for (size_t i = 0; i < COUNT_OF(unusual); i++) {
        bson_t *foreign = from_json(unusual[i]);
        bson_iter_t found;
        ck_assert(envelope_decode(bytes_of(foreign), &read));
        ck_assert(envelope_find(read.extras, SPAN(""), "mx", &found));
        bson_destroy(foreign);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, what_is_written_is_read_back);
    tcase_add_test(tests, every_header_byte_survives_as_valid_bson);
    tcase_add_test(tests, endless_address_lists_are_cut_short);
    add_table_test(tests, a_foreign_line_stays_one_field, foreign_lines);
    tcase_add_test(tests, foreign_types_are_tolerated);
    tcase_add_test(tests, the_envelope_wins_over_the_row);
    tcase_add_test(tests, only_an_unusual_envelope_has_extras);
}
