/* storage/mongo/uri.c - takes a connection string as it was written for any driver, and overrides
 * the options that godwit's guarantees depend on. */
#include "storage/mongo/mongo.h"

/* Both are far below a marker's lease. */
enum { CONNECT_TIMEOUT_MS = 5000, SOCKET_TIMEOUT_MS = 20000 };

static bool is_left_out(struct span option)
{
    /* Each command says what it needs. All go to the primary, as a secondary may not have the body
     * of a row that the primary just gave us. */
    static const char *const ours[] = {
        "readConcernLevel",
        "readPreference",
        "readPreferenceTags",
        "maxStalenessSeconds",
        "w",
        "wtimeoutMS",
        "wtimeout",
        "journal",
        "j",
        "safe",
    };
    struct span name = span_cut(&option, '=');
    for (size_t i = 0; i < COUNT_OF(ours); i++)
        if (span_is(name, ours[i]))
            return true;
    /* Node.js and Compass write DEFAULT for what libmongoc does when no mechanism is named. */
    return option.len == 0 || (span_is(name, "authMechanism") && span_is(option, "DEFAULT"));
}

static void limit_option(mongoc_uri_t *uri, const char *option, int32_t most)
{
    int32_t value = mongoc_uri_get_option_as_int32(uri, option, 0);
    mongoc_uri_set_option_as_int32(uri, option, value > 0 && value < most ? value : most);
}

static void override_uri(mongoc_uri_t *uri)
{
    limit_option(uri, MONGOC_URI_CONNECTTIMEOUTMS, CONNECT_TIMEOUT_MS);
    limit_option(uri, MONGOC_URI_SOCKETTIMEOUTMS, SOCKET_TIMEOUT_MS);
    limit_option(uri, MONGOC_URI_SERVERSELECTIONTIMEOUTMS, SOCKET_TIMEOUT_MS);
    mongoc_uri_set_option_as_bool(uri, MONGOC_URI_RETRYWRITES, false);
    /* They would change servers within a batch, and libmongoc 1.23 leaks when one finds none. */
    mongoc_uri_set_option_as_bool(uri, MONGOC_URI_RETRYREADS, false);
    if (mongoc_uri_get_appname(uri) == NULL)
        mongoc_uri_set_appname(uri, "godwit");
}

mongoc_uri_t *mongo_parse_uri(const char *text, struct buf *error)
{
    struct buf kept = { 0 };
    struct span options = span_of(text);
    buf_append(&kept, span_cut(&options, '?'));
    for (const char *separator = "?"; options.len > 0;) {
        struct span option = span_cut(&options, '&');
        if (!is_left_out(option)) {
            buf_printf(&kept, "%s%.*s", separator, SPAN_ARG(option));
            separator = "&";
        }
    }
    bson_error_t problem;
    mongoc_uri_t *uri = mongoc_uri_new_with_error(buf_text(&kept), &problem);
    if (uri != NULL)
        override_uri(uri);
    else
        buf_printf(error, "the MongoDB URI is not valid: %s", problem.message);
    buf_free(&kept);
    return uri;
}
