#include "server/net/redis_link.h"

#include <openssl/x509v3.h>

#include "base/loop.h"
#include "server/net/stream.h"
#include "server/net/trust.h"

enum { LONG_REPLY = 4096, REPLY_LIMIT = 16 << 20, ELEMENT_LIMIT = 200000, ADDRESS_LIMIT = 8 };

#if HIREDIS_MAJOR < 1
typedef int element_count;
#else
typedef size_t element_count;
#endif

struct redis_link {
    const struct redis_config *tls;
    const struct redis_link_events *events;
    void *arg;

    char *host;
    uint16_t port;
    struct lookup *v4, *v6;
    struct endpoint addresses[ADDRESS_LIMIT];
    size_t address_count, tried;
    struct stream *stream;
    bool connected;

    redisReader *reader;
    redisReplyObjectFunctions makers, *usual_makers;
    size_t reply_size, reply_elements;
    bool *freed; /* Set while replies are being handed out. */
};

static void fail(struct redis_link *link, const char *cause)
{
    link->events->failed(link->arg, cause);
}

/* If only root can read the file, or the jail hides a replacement, the last reading is used. */
static X509_STORE *own_authorities(const char *path, const char **cause)
{
    static X509_STORE *last;
    X509_STORE *fresh = trust_read(path, cause);
    if (fresh != NULL) {
        X509_STORE_free(last);
        last = fresh;
    }
    return last;
}

void redis_link_read_authorities(const struct redis_config *settings)
{
    if (settings->tls_ca != NULL)
        own_authorities(settings->tls_ca, &(const char *){ NULL });
}

static SSL *tls_new(const struct redis_link *link, const char **cause)
{
    const struct redis_config *settings = link->tls;
    X509_STORE *own = settings->tls_ca != NULL ? own_authorities(settings->tls_ca, cause) : NULL;
    if (settings->tls_ca != NULL && own == NULL)
        return NULL;
    SSL_CTX *context = must_allocate(SSL_CTX_new(TLS_client_method()));
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    if (settings->tls_verified) {
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
        SSL_CTX_set1_verify_cert_store(context, own != NULL ? own : trust_system());
    }
    SSL *tls = must_allocate(SSL_new(context));
    SSL_CTX_free(context);
    SSL_set_connect_state(tls);

    const char *name = settings->tls_name != NULL ? settings->tls_name : link->host;
    if (!X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), name)) {
        SSL_set1_host(tls, name);
        SSL_set_tlsext_host_name(tls, name);
    }
    return tls;
}

static void on_secured(void *arg)
{
    struct redis_link *link = arg;
    link->events->opened(link->arg);
}

static void on_connected(void *arg)
{
    struct redis_link *link = arg;
    link->connected = true;
    if (link->tls == NULL) {
        link->events->opened(link->arg);
        return;
    }
    const char *cause = "";
    SSL *tls = tls_new(link, &cause);
    if (tls != NULL) {
        stream_start_tls(link->stream, tls);
        return;
    }
    char *text = xasprintf("cannot read dbs.redis.tls.ca: %s", cause);
    fail(link, text);
    free(text);
}

/* hiredis would make room for as many as an array claims, and go through them all to free it. */
static void *make_array(const redisReadTask *task, element_count count)
{
    struct redis_link *link = task->privdata;
    link->reply_elements += (size_t)count;
    return link->reply_elements <= ELEMENT_LIMIT ? link->usual_makers->createArray(task, count)
                                                 : NULL;
}

static void limit_arrays(struct redis_link *link)
{
    link->usual_makers = link->reader->fn;
    link->makers = *link->usual_makers;
    link->makers.createArray = make_array;
    link->reader->fn = &link->makers;
    link->reader->privdata = link;
}

static void on_readable(void *arg)
{
    struct redis_link *link = arg;
    struct span input = stream_input(link->stream);
    redisReaderFeed(link->reader, input.ptr, input.len);
    bool ends_line = memchr(input.ptr, '\n', input.len) != NULL;
    stream_consume(link->stream, input.len);
    link->reply_size += input.len;
    /* hiredis would search an endless line from its start each time. */
    if (link->reply_size > LONG_REPLY && link->reply_size <= REPLY_LIMIT && !ends_line)
        return;

    bool freed = false;
    link->freed = &freed;
    int status;
    for (void *reply; (status = redisReaderGetReply(link->reader, &reply)) == REDIS_OK && reply;) {
        link->reply_size = link->reply_elements = 0;
        link->events->replied(link->arg, reply);
        freeReplyObject(reply);
        if (freed)
            return;
    }
    link->freed = NULL;
    if (link->reply_size > REPLY_LIMIT || link->reply_elements > ELEMENT_LIMIT)
        fail(link, "a reply is too long");
    else if (status != REDIS_OK)
        fail(link, "it does not speak the Redis protocol");
}

static void connect_next(struct redis_link *link);

static void on_closed(void *arg, const char *cause)
{
    struct redis_link *link = arg;
    if (!link->connected && link->tried < link->address_count)
        connect_next(link);
    else
        fail(link, cause != NULL ? cause : "it closed the connection");
}

static void connect_next(struct redis_link *link)
{
    static const struct stream_events events = { .connected = on_connected,
                                                 .secured = on_secured,
                                                 .readable = on_readable,
                                                 .closed = on_closed };
    struct endpoint *address = &link->addresses[link->tried++];
    endpoint_set_port(address, link->port);
    stream_free(&link->stream);
    link->stream = stream_connect(address, NULL, &events, link);
}

static void on_addresses(void *arg, const struct dns_answer *answer)
{
    struct redis_link *link = arg;
    for (size_t i = 0; i < answer->count && i < ADDRESS_LIMIT / 2; i++)
        link->addresses[link->address_count++] = answer->records[i].address;
    if (link->v4 != NULL || link->v6 != NULL)
        return;
    if (link->address_count > 0)
        connect_next(link);
    else
        fail(link, "no address was found for the host");
}

struct redis_link *redis_link_open(struct redis_address address, const struct redis_config *tls,
                                   struct resolver *resolver,
                                   const struct redis_link_events *events, void *arg)
{
    struct redis_link *link = xmalloc(sizeof *link);
    *link = (struct redis_link){ .tls = tls,
                                 .events = events,
                                 .arg = arg,
                                 .host = xstrdup(address.host),
                                 .port = (uint16_t)address.port,
                                 .reader = must_allocate(redisReaderCreate()) };
    limit_arrays(link);
    if (endpoint_parse(span_of(link->host), 0, &link->addresses[0])) {
        link->address_count = 1;
        connect_next(link);
    } else {
        resolver_find_host(resolver, &link->v4, DNS_A, link->host, on_addresses, link);
        resolver_find_host(resolver, &link->v6, DNS_AAAA, link->host, on_addresses, link);
    }
    return link;
}

void redis_link_free(struct redis_link **handle)
{
    struct redis_link *link = *handle;
    if (link == NULL)
        return;
    *handle = NULL;
    if (link->freed != NULL)
        *link->freed = true;
    lookup_cancel(&link->v4);
    lookup_cancel(&link->v6);
    stream_free(&link->stream);
    redisReaderFree(link->reader);
    free(link->host);
    free(link);
}

struct buf *redis_link_output(struct redis_link *link)
{
    return stream_output(link->stream);
}

void redis_format(struct buf *out, const struct span *words, size_t count)
{
    const char **starts = xcalloc(count, sizeof *starts);
    size_t *sizes = xcalloc(count, sizeof *sizes);
    for (size_t i = 0; i < count; i++) {
        starts[i] = words[i].len > 0 ? words[i].ptr : "";
        sizes[i] = words[i].len;
    }
    char *command = NULL;
    long long size = redisFormatCommandArgv(&command, (int)count, starts, sizes);
    buf_append(out, (struct span){ must_allocate(command), (size_t)size });
    redisFreeCommand(command);
    free(starts);
    free(sizes);
}
