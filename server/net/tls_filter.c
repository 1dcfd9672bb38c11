#include "server/net/tls_filter.h"

#include <openssl/err.h>
#include <string.h>

static int read_incoming(BIO *bio, char *to, size_t size, size_t *count)
{
    struct tls_filter *filter = BIO_get_data(bio);
    struct span bytes = span_head(filter->incoming, size);
    *count = bytes.len;
    BIO_clear_retry_flags(bio);
    if (bytes.len == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(to, bytes.ptr, bytes.len);
    filter->incoming = span_skip(filter->incoming, bytes.len);
    return 1;
}

static int write_outgoing(BIO *bio, const char *from, size_t size, size_t *count)
{
    struct tls_filter *filter = BIO_get_data(bio);
    buf_append(&filter->outgoing, (struct span){ from, size });
    *count = size;
    return 1;
}

static long control(BIO *bio, int command, long number, void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

static const BIO_METHOD *buffer_method(void)
{
    static BIO_METHOD *method;
    if (method == NULL) {
        method = must_allocate(BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "buffers"));
        BIO_meth_set_read_ex(method, read_incoming);
        BIO_meth_set_write_ex(method, write_outgoing);
        BIO_meth_set_ctrl(method, control);
    }
    return method;
}

void tls_filter_start(struct tls_filter *filter, SSL *ssl)
{
    BIO *bio = must_allocate(BIO_new(buffer_method()));
    BIO_set_data(bio, filter);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl, bio, bio);
    SSL_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_AUTO_RETRY);
    SSL_clear_mode(ssl, SSL_MODE_ENABLE_PARTIAL_WRITE);
    SSL_set_options(ssl, SSL_OP_NO_RENEGOTIATION);
    *filter = (struct tls_filter){ .ssl = ssl };
}

void tls_filter_free(struct tls_filter *filter)
{
    SSL_free(filter->ssl);
    free(filter->failure);
    buf_free(&filter->outgoing);
    buf_free(&filter->early);
    *filter = (struct tls_filter){ 0 };
}

static enum tls_result fail(struct tls_filter *filter)
{
    unsigned long error = ERR_peek_error();
    const char *stage = filter->secured ? "TLS failed" : "TLS handshake failed";
    const char *reason = ERR_reason_error_string(error);
    if (ERR_GET_REASON(ERR_peek_last_error()) == SSL_R_CERTIFICATE_VERIFY_FAILED)
        filter->failure =
            xasprintf("%s: certificate not accepted: %s", stage,
                      X509_verify_cert_error_string(SSL_get_verify_result(filter->ssl)));
    else if (!filter->secured && ERR_GET_REASON(error) == SSL_R_WRONG_VERSION_NUMBER)
        filter->failure = xasprintf("%s: the peer does not speak TLS (%s)", stage, reason);
    else
        filter->failure = xasprintf("%s: %s", stage, reason != NULL ? reason : "the peer gave up");
    ERR_clear_error();
    return TLS_FAILED;
}

static enum tls_result explain(struct tls_filter *filter, int returned)
{
    int error = SSL_get_error(filter->ssl, returned);
    if (error == SSL_ERROR_WANT_X509_LOOKUP)
        buf_append(&filter->early, filter->incoming);
    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_X509_LOOKUP)
        return TLS_OK;
    return error == SSL_ERROR_ZERO_RETURN && filter->secured ? TLS_ENDED : fail(filter);
}

static enum tls_result receive(struct tls_filter *filter, struct span bytes, struct buf *plain)
{
    if (filter->failure != NULL)
        return TLS_FAILED;
    ERR_clear_error();
    filter->incoming = bytes;
    if (!filter->secured) {
        int returned = SSL_do_handshake(filter->ssl);
        if (returned != 1)
            return explain(filter, returned);
        filter->secured = true;
    }
    while (filter->incoming.len > 0 || SSL_has_pending(filter->ssl)) {
        char record[SSL3_RT_MAX_PLAIN_LENGTH];
        int got = SSL_read(filter->ssl, record, sizeof record);
        if (got <= 0)
            return explain(filter, got);
        buf_append(plain, (struct span){ record, (size_t)got });
    }
    return TLS_OK;
}

enum tls_result tls_filter_receive(struct tls_filter *filter, struct span bytes, struct buf *plain)
{
    if (buf_len(&filter->early) == 0)
        return receive(filter, bytes, plain);
    struct buf all = filter->early;
    filter->early = (struct buf){ 0 };
    buf_append(&all, bytes);
    enum tls_result result = receive(filter, buf_peek(&all), plain);
    buf_free(&all);
    return result;
}

enum tls_result tls_filter_send(struct tls_filter *filter, struct span plain)
{
    if (filter->failure != NULL)
        return TLS_FAILED;
    size_t taken;
    ERR_clear_error();
    return SSL_write_ex(filter->ssl, plain.ptr, plain.len, &taken) == 1 ? TLS_OK : fail(filter);
}

void tls_filter_close(struct tls_filter *filter)
{
    if (filter->secured && filter->failure == NULL && SSL_shutdown(filter->ssl) < 0)
        ERR_clear_error();
}
