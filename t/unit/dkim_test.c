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

static struct dkim_order new_order(void)
{
    char *pem = new_pem();
    const char *problem = NULL;
    struct dkim_key *key = dkim_key_parse(span_of(pem), &problem);
    ck_assert_ptr_nonnull(key);
    free(pem);
    return (struct dkim_order){
        .key = key, .domain = "a.test", .selector = "s", .body_hash = BODY_HASH
    };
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
    static struct dkim_writer writer;
    struct dkim_order order = new_order();
    order.fields = span_of(choices[_i].fields);
    order.more_fields = span_of(choices[_i].more);
    order.oversigned = span_of(choices[_i].oversigned);
    struct buf out = { 0 };
    ck_assert(dkim_write(&writer, &order, span_of(choices[_i].header), 0, &out));
    struct span tags = span_skip(span_of(strstr(buf_text(&out), " h=")), strlen(" h="));
    assert_span(span_cut(&tags, ';'), choices[_i].names);
    buf_free(&out);
    dkim_key_free(&order.key);
    dkim_writer_free(&writer);
}
END_TEST

START_TEST(shares_a_signature_only_where_key_and_fields_are_the_same)
{
    static struct dkim_writer writer;
    struct dkim_order order = new_order();
    struct dkim_order other = new_order();
    struct buf first = { 0 };
    struct buf next = { 0 };
    ck_assert(dkim_write(&writer, &order, SPAN("Received: 1\r\nFrom: a\r\n"), 1, &first));

    /* Were it signed again, it would come out differently. */
    EVP_PKEY *own = order.key->pair;
    order.key->pair = other.key->pair;
    ck_assert(dkim_write(&writer, &order, SPAN("Received: 2\r\nFrom: a\r\n"), 2, &next));
    ck_assert_str_eq(buf_text(&next), buf_text(&first));
    order.key->pair = own;

    buf_clear(&next);
    ck_assert(dkim_write(&writer, &other, SPAN("From: a\r\n"), 1, &next));
    ck_assert_str_ne(buf_text(&next), buf_text(&first));
    buf_clear(&next);
    ck_assert(dkim_write(&writer, &order, SPAN("From: b\r\n"), 1, &next));
    ck_assert_str_ne(buf_text(&next), buf_text(&first));
    buf_free(&first);
    buf_free(&next);
    dkim_key_free(&order.key);
    dkim_key_free(&other.key);
    dkim_writer_free(&writer);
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

/* 0 for an unusable key. */
static uint64_t serial_of(struct key_cache *cache, const char *pem)
{
    bson_t *keys = BCON_NEW("0", "{", "keySelector", "s", "privateKey", BCON_UTF8(pem), "}");
    bson_iter_t entry;
    ck_assert(bson_iter_init_find(&entry, keys, "0"));
    struct dkim_order order = { 0 };
    const char *problem = stored_key_read(cache, &entry, &order);
    bson_destroy(keys);
    return problem == NULL ? order.key->serial : 0;
}

START_TEST(the_cache_keeps_the_keys_in_use_and_is_bounded)
{
    struct key_cache cache;
    key_cache_init(&cache);
    char *busy = new_pem();
    char *idle = new_pem();
    uint64_t busy_serial = serial_of(&cache, busy);
    uint64_t idle_serial = serial_of(&cache, idle);
    for (int i = 0; i < KEY_CACHE_SIZE; i++) {
        char *junk = xasprintf("%d", i);
        ck_assert_uint_eq(serial_of(&cache, junk), 0);
        ck_assert_uint_eq(serial_of(&cache, busy), busy_serial);
        free(junk);
    }
    ck_assert_uint_gt(serial_of(&cache, idle), idle_serial);
    ck_assert_uint_eq(cache.count, KEY_CACHE_SIZE);
    key_cache_free(&cache);
    free(busy);
    free(idle);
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
    tcase_add_test(tests, the_cache_keeps_the_keys_in_use_and_is_bounded);
}
