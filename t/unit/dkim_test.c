#include "t/unit/unit.h"

#include <openssl/pem.h>
#include <string.h>

#include "server/dkim/stored_keys.h"

#define BODY_HASH "47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU="

/* Frees the pair. */
static char *pem_of(EVP_PKEY *pair, const char *passphrase)
{
    BIO *text = BIO_new(BIO_s_mem());
    ck_assert(PEM_write_bio_PrivateKey(text, pair, passphrase != NULL ? EVP_aes_128_cbc() : NULL,
                                       (const unsigned char *)passphrase,
                                       (int)span_of(passphrase).len, NULL, NULL));
    char *start = NULL;
    size_t len = (size_t)BIO_get_mem_data(text, &start);
    char *pem = span_dup((struct span){ start, len });
    BIO_free(text);
    EVP_PKEY_free(pair);
    return pem;
}

static char *new_pem(void)
{
    return pem_of(EVP_PKEY_Q_keygen(NULL, NULL, "ED25519"), NULL);
}

static struct dkim_key *new_key(void)
{
    char *pem = new_pem();
    const char *problem = NULL;
    struct dkim_key *key = dkim_key_parse(span_of(pem), &problem);
    ck_assert_ptr_nonnull(key);
    free(pem);
    return key;
}

static void assert_refused(char *pem, const char *expected)
{
    const char *problem = NULL;
    ck_assert_ptr_null(dkim_key_parse(span_of(pem), &problem));
    ck_assert_str_eq(problem, expected);
    free(pem);
}

START_TEST(says_why_a_key_is_unusable)
{
    assert_refused(xstrdup(""), "not a private key in PEM form");
    assert_refused(pem_of(EVP_PKEY_Q_keygen(NULL, NULL, "ED25519"), "secret"),
                   "the key needs a passphrase");
    assert_refused(pem_of(EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256"), NULL),
                   "the key is neither RSA nor Ed25519");
    assert_refused(pem_of(EVP_PKEY_Q_keygen(NULL, NULL, "RSA", (size_t)512), NULL),
                   "an RSA key must have 1024 to 8192 bits");
}
END_TEST

/* The key of RFC 8032's first test. */
#define SEED "nWGxne/9WmC6hEr0kuwsxERJxWl7MmkZcDusAxyuf2A"
#define PKCS8 "MC4CAQAwBQYDK2VwBCIEIJ1hsZ3v/VpguoRK9JLsLMREScVpezJpGXA7rAMcrn9g"
#define SEED_AND(end)                                                                              \
    "nWGxne/9WmC6hEr0kuwsxERJxWl7MmkZcDusAxyuf2DXWpgBgrEKt9VL/tPJZAc6DuFy89qmIyWvAhpo9wdR" end

static const char *const spellings[] = {
    SEED "=",
    SEED,
    "\xef\xbb\xbf" SEED "=\r\n\r\n",
    SEED_AND("Gg==\n"),
    PKCS8 "\n",
    "-----BEGIN PRIVATE KEY-----\n" PKCS8 "\n-----END PRIVATE KEY-----\n",
    "-----BEGIN PRIVATE KEY----- " PKCS8 " -----END PRIVATE KEY-----",
    "  -----BEGIN PRIVATE KEY-----\n  " PKCS8 "\n  -----END PRIVATE KEY-----\n",
    "\"-----BEGIN PRIVATE KEY-----\\n" PKCS8 "\\n-----END PRIVATE KEY-----\\n\"",
};

START_TEST(reads_a_key_however_it_is_spelt)
{
    const char *problem = NULL;
    struct dkim_key *key = dkim_key_parse(span_of(spellings[_i]), &problem);
    ck_assert_msg(key != NULL && key->is_ed25519, "%s", problem);
    unsigned char public_key[32];
    size_t len = sizeof public_key;
    char hex[2 * sizeof public_key + 1];
    ck_assert(EVP_PKEY_get_raw_public_key(key->pair, public_key, &len));
    hex_write(hex, public_key, len);
    ck_assert_str_eq(hex, "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a");
    dkim_key_free(&key);
}
END_TEST

START_TEST(refuses_bare_text_that_is_no_key)
{
    assert_refused(xstrdup(SEED_AND("AA==")), "not a private key in PEM form");
    assert_refused(xstrdup("v=DKIM1; k=ed25519; p=" SEED "="), "not a private key in PEM form");
    assert_refused(xstrdup("-----BEGIN PUBLIC "
                           "KEY-----\nMCowBQYDK2VwAyEA11qYAYKxCrfVS/"
                           "7TyWQHOg7hcvPapiMlrwIaaPcHURo=\n-----END PUBLIC KEY-----\n"),
                   "not a private key in PEM form");
}
END_TEST

static const struct {
    const char *header, *fields, *more, *oversigned, *names;
} choices[] = {
    { "To: a\r\nX: b\r\nSUBJECT : c\r\nFrom: d\r\n", "", "", "", "from:subject:to" },
    { "To: a\r\nno colon\r\n", "", "", "", "from:to" },
    { "To: a\r\nX: b\r\nX: c\r\nFrom: d\r\n", " X ::x", "", "", "from:x:x" },
    { "To: a\r\nX: b\r\nFrom: d\r\n", "", "X:To:Y", "", "from:to:x" },
    { "X: b\r\nFrom: d\r\n", "", "", "From:x:Cc:DKIM-Signature", "from:x:from:x:cc" },
};

START_TEST(chooses_the_fields)
{
    struct dkim_order order = { .domain = "a.test", .selector = "s", .body_hash = BODY_HASH };
    struct dkim_digest digest;
    order.fields = span_of(choices[_i].fields);
    order.more_fields = span_of(choices[_i].more);
    order.oversigned = span_of(choices[_i].oversigned);
    struct buf out = { 0 };
    ck_assert(dkim_draft(&order, span_of(choices[_i].header), 0, &out, &digest));
    struct span tags = span_skip(span_of(strstr(buf_text(&out), " h=")), strlen(" h="));
    assert_span(span_cut(&tags, ';'), choices[_i].names);
    buf_free(&out);
}
END_TEST

static char *signature_of(struct dkim_memory *memory, struct dkim_key *key, const char *header)
{
    struct dkim_order order = { .domain = "a.test", .selector = "s", .body_hash = BODY_HASH };
    struct dkim_digest digest;
    struct buf field = { 0 };
    ck_assert(dkim_draft(&order, span_of(header), 0, &field, &digest));
    buf_free(&field);
    return span_dup(
        dkim_memory_sign(memory, key, (struct span){ (char *)digest.bytes, digest.size }));
}

START_TEST(shares_a_signature_only_where_key_and_fields_are_the_same)
{
    static struct dkim_memory memory;
    struct dkim_key *key = new_key(), *other = new_key();
    char *first = signature_of(&memory, key, "Received: 1\r\nFrom: a\r\n");

    /* Were it signed again, it would come out differently. */
    EVP_PKEY *own = key->pair;
    key->pair = other->pair;
    char *shared = signature_of(&memory, key, "Received: 2\r\nFrom: a\r\n");
    key->pair = own;
    char *by_other = signature_of(&memory, other, "From: a\r\n");
    char *of_other = signature_of(&memory, key, "From: b\r\n");
    ck_assert_str_eq(shared, first);
    ck_assert_str_ne(by_other, first);
    ck_assert_str_ne(of_other, first);
    ck_assert_uint_eq(dkim_memory_sign(&memory, key, SPAN("no digest")).len, 0);
    free(first);
    free(shared);
    free(by_other);
    free(of_other);
    dkim_key_free(&key);
    dkim_key_free(&other);
    dkim_memory_free(&memory);
}
END_TEST

START_TEST(no_text_can_add_a_tag_or_a_line)
{
    ck_assert(dkim_is_name(SPAN("s_1.a-b.test")));
    static const char *const names[] = { "", ".a", "a.", "a..b", "a;l=0", "a\r\nb", "\xc3\xa9" };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        ck_assert_msg(!dkim_is_name(span_of(names[i])), "%s", names[i]);
    ck_assert(dkim_is_field_list(SPAN("From: To")));
    ck_assert(!dkim_is_field_list(SPAN("to;l=0")) && !dkim_is_field_list(SPAN("a\r\nb")));
    ck_assert(dkim_is_body_hash(SPAN(BODY_HASH), DKIM_SHA256));
    ck_assert(!dkim_is_body_hash(SPAN(BODY_HASH), DKIM_SHA1));
    ck_assert(!dkim_is_body_hash(SPAN("aaaaaaaaaaaaaaaaaaaaaaaaa;l="), DKIM_SHA1));
}
END_TEST

static const struct {
    const char *document;
    bool is_usable;
} holders[] = {
    { "{\"dkim\": {\"keys\": [{\"a\": 1}, {\"privateKey\": \"SECRET\"}]}, \"z\": 1}", true },
    { "{\"z\": 1, \"dkim\": {\"keys\": {\"privateKey\": \"SECRET\"}}}", true },
    { "{\"z\": 1, \"dkim\": {\"privateKey\": \"SECRET\"}}", false },
    { "{\"z\": 1, \"dkim\": {\"keys\": [{\"privateKey\": {\"key\": \"SECRET\"}}]}}", false },
    { "{\"z\": 1, \"dkim\": {\"keys\": [[{\"privateKey\": \"SECRET\"}]]}}", false },
};

START_TEST(a_sender_gets_a_name_in_place_of_a_stored_key)
{
    bson_t *stored = bson_new_from_json((const uint8_t *)holders[_i].document, -1, NULL);
    struct span document = { (const char *)bson_get_data(stored), stored->len };
    char name[STORED_KEY_NAME_SIZE];
    stored_key_name(SPAN("SECRET"), name);
    struct buf copy = { 0 };
    struct span sent = stored_keys_withhold(document, &copy);
    ck_assert_ptr_null(memmem(sent.ptr, sent.len, "SECRET", strlen("SECRET")));
    ck_assert(bson_find(sent, "z", &(bson_iter_t){ 0 }));
    if (holders[_i].is_usable) {
        ck_assert_ptr_nonnull(memmem(sent.ptr, sent.len, name, strlen(name)));
        assert_span(stored_keys_find(document, name), "SECRET");
    }
    stored_key_name(SPAN("another"), name);
    ck_assert_uint_eq(stored_keys_find(document, name).len, 0);
    buf_free(&copy);
    bson_destroy(stored);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, says_why_a_key_is_unusable);
    add_table_test(tests, reads_a_key_however_it_is_spelt, spellings);
    tcase_add_test(tests, refuses_bare_text_that_is_no_key);
    add_table_test(tests, chooses_the_fields, choices);
    tcase_add_test(tests, shares_a_signature_only_where_key_and_fields_are_the_same);
    tcase_add_test(tests, no_text_can_add_a_tag_or_a_line);
    add_table_test(tests, a_sender_gets_a_name_in_place_of_a_stored_key, holders);
}
