#include "server/net/http_client.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <linux/tcp.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <string.h>

#include "base/hex.h"
#include "server/net/http_loop.h"
#include "server/net/shortage.h"
#include "server/net/trust.h"

#define TOO_LONG "the response is too long"

enum {
    CALL_LIMIT = 512,
    HEADER_LIMIT = 64 << 10,    /* With interim responses and trailers. */
    MOST_FRAMING = 8,           /* What a byte of a chunked body may take on the wire. */
    OTHER_FAMILY_WAIT_MS = 500, /* Once there is an address to try. */
    CODE_TOO_LARGE = 100,       /* CURLE_TOO_LARGE, which libcurl has from 8.6 on. */
};

struct http_client {
    struct resolver *resolver;
    X509_STORE *trusted;
    struct http_loop loop;
    size_t calls;
};

struct http_call {
    struct http_client *client;
    struct http_call **handle;
    struct http_request request; /* Without its texts. */
    CURL *transfer;
    CURLU *url;
    char *host, *port;
    struct timer deadline;

    /* It gathers addresses until `proceed` fires, and then starts the transfer. */
    struct lookup *v4, *v6;
    struct buf addresses;
    const char *no_address; /* Why, if there turns out to be none. */
    struct timer proceed;
    struct curl_slist *resolved;

    struct http_upload upload;
    struct curl_slist *fields;
    bool paused;

    struct buf header, body;
    size_t header_bytes;
    int socket;               /* -1 while libcurl reads from none. */
    uint64_t received_before; /* A connection may have served other calls. */
    bool too_long, distrusted;
    const char *shortage; /* What was lacking at some step, in case the call fails. */
    char error[CURL_ERROR_SIZE];
};

static void call_free(struct http_call *call)
{
    lookup_cancel(&call->v4);
    lookup_cancel(&call->v6);
    timer_stop(&call->deadline);
    timer_stop(&call->proceed);
    if (call->client->loop.multi != NULL)
        curl_multi_remove_handle(call->client->loop.multi, call->transfer);
    curl_easy_cleanup(call->transfer);
    curl_url_cleanup(call->url);
    curl_free(call->host);
    curl_free(call->port);
    curl_slist_free_all(call->resolved);
    curl_slist_free_all(call->fields);
    buf_free(&call->addresses);
    buf_free(&call->header);
    buf_free(&call->body);
    call->client->calls--;
    free(call);
}

static void finish(struct http_call *call, const char *error)
{
    struct http_response response = { .error = error,
                                      .shortage = error != NULL ? call->shortage : NULL,
                                      .distrusted = call->distrusted,
                                      .host = call->host != NULL ? call->host : "",
                                      .header = buf_peek(&call->header),
                                      .body = buf_peek(&call->body) };
    char *type = NULL, *location = NULL;
    curl_easy_getinfo(call->transfer, CURLINFO_REDIRECT_URL, &location);
    response.location = location;
    curl_easy_getinfo(call->transfer, CURLINFO_RESPONSE_CODE, &response.status);
    curl_easy_getinfo(call->transfer, CURLINFO_CONTENT_TYPE, &type);
    response.content_type = type != NULL ? type : "";
    *call->handle = NULL;
    call->request.done(call->request.arg, &response);
    call_free(call);
}

static void on_deadline(void *arg)
{
    finish(arg, "timed out");
}

static const char *shortage_of_transfer(struct http_call *call)
{
    long error = 0;
    curl_easy_getinfo(call->transfer, CURLINFO_OS_ERRNO, &error);
    /* By IPv6, that error may mean that this machine has no such address. */
    if (error == EADDRNOTAVAIL && strchr(buf_text(&call->addresses), '[') == NULL)
        error = EADDRINUSE;
    const char *shortage = shortage_of_error((int)error);
    return shortage != NULL ? shortage : shortage_now();
}

static struct http_call *call_of(CURL *transfer)
{
    char *private = NULL;
    curl_easy_getinfo(transfer, CURLINFO_PRIVATE, &private);
    return (void *)private;
}

static void on_transfer_end(CURL *transfer, CURLcode code)
{
    struct http_call *call = call_of(transfer);
    /* Before 8.6, libcurl says of an endless line that memory ran out. */
    bool too_long = call->too_long || code == CURLE_ABORTED_BY_CALLBACK ||
                    (int)code == CODE_TOO_LARGE || code == CURLE_OUT_OF_MEMORY;
    call->distrusted = code == CURLE_PEER_FAILED_VERIFICATION;
    if (code == CURLE_COULDNT_CONNECT)
        call->shortage = shortage_of_transfer(call);
    if (code == CURLE_OK)
        finish(call, NULL);
    else if (too_long)
        finish(call, TOO_LONG);
    else
        finish(call, call->error[0] != '\0' ? call->error : curl_easy_strerror(code));
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libcurl fixes the signature. */
static size_t on_body(char *data, size_t one, size_t count, void *arg)
{
    struct http_call *call = arg;
    call->too_long = count > call->request.response_limit - buf_len(&call->body);
    if (call->too_long)
        return 0;
    buf_append(&call->body, (struct span){ data, count });
    return count;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libcurl fixes the signature. */
static size_t on_header_line(char *data, size_t one, size_t count, void *arg)
{
    struct http_call *call = arg;
    struct span line = { data, count };
    if (span_starts(line, "HTTP/"))
        buf_clear(&call->header);
    else if (span_trim(line).len > 0)
        buf_printf(&call->header, "%.*s\r\n", SPAN_ARG(span_trim(line)));
    call->header_bytes += count;
    call->too_long = call->header_bytes > HEADER_LIMIT;
    return call->too_long ? 0 : count;
}

static uint64_t bytes_received(int fd)
{
    struct tcp_info info = { 0 };
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof info });
    return info.tcpi_bytes_received;
}

static void on_socket(CURL *transfer, int fd)
{
    struct http_call *call = call_of(transfer);
    if (call == NULL || call->socket == fd)
        return;
    call->socket = fd;
    call->received_before = fd >= 0 ? bytes_received(fd) : 0;
}

/* No callback sees a chunk's extensions or the blank lines of a folded field, so the kernel
 * counts what arrives. */
static int on_progress(void *arg, curl_off_t to_receive, curl_off_t received, curl_off_t to_send,
                       curl_off_t sent)
{
    struct http_call *call = arg;
    uint64_t most = MOST_FRAMING * ((uint64_t)call->request.response_limit + HEADER_LIMIT);
    return call->socket >= 0 && bytes_received(call->socket) > call->received_before + most;
}

static size_t on_read(char *to, size_t one, size_t size, void *arg)
{
    struct http_call *call = arg;
    bool more = call->upload.read(call->request.arg, to, &size);
    timer_start(&call->deadline,
                more ? call->upload.pause_timeout_ms : call->upload.end_timeout_ms);
    call->paused = more && size == 0;
    return call->paused ? CURL_READFUNC_PAUSE : size;
}

/* Left to itself, libcurl would parse the system's certificates for every connection. */
static CURLcode on_tls_context(CURL *transfer, void *context, void *arg)
{
    struct http_call *call = arg;
    X509_STORE *store = call->client->trusted;
    if (store == NULL) {
        call->shortage = shortage_now(); /* The system's authorities may have yet to be read. */
        store = trust_system();
    }
    return SSL_CTX_set1_verify_cert_store(context, store) ? CURLE_OK : CURLE_OUT_OF_MEMORY;
}

static bool is_token(const char *text)
{
    for (const char *at = text; *at != '\0'; at++)
        if (!isalnum((unsigned char)*at) && strchr("!#$%&'*+-.^_`|~", *at) == NULL)
            return false;
    return text[0] != '\0';
}

/* libcurl would send a line break as it is. An empty value leaves the field out. */
static bool add_field(struct http_call *call, const char *name, const char *value)
{
    if (!is_token(name) || strpbrk(value, "\r\n") != NULL)
        return false;
    char *line = xasprintf("%s:%s%s", name, value[0] != '\0' ? " " : "", value);
    call->fields = must_allocate(curl_slist_append(call->fields, line));
    free(line);
    curl_easy_setopt(call->transfer, CURLOPT_HTTPHEADER, call->fields);
    return true;
}

static bool add_fields(struct http_call *call, const struct text_pair *field)
{
    for (; field != NULL && field->name != NULL; field++)
        if (field->value != NULL && !add_field(call, field->name, field->value))
            return false;
    return add_field(call, "Expect", "");
}

static void refuse(struct http_call *call, const char *why)
{
    lookup_cancel(&call->v4);
    lookup_cancel(&call->v6);
    buf_clear(&call->addresses);
    call->no_address = why;
    timer_start(&call->proceed, 0);
}

static void set_options(struct http_call *call, const struct http_request *request)
{
    CURL *transfer = call->transfer;
    curl_easy_setopt(transfer, CURLOPT_PRIVATE, call);
    curl_easy_setopt(transfer, CURLOPT_CURLU, call->url);
    curl_easy_setopt(transfer, CURLOPT_USERAGENT, request->user_agent);
    curl_easy_setopt(transfer, CURLOPT_ERRORBUFFER, call->error);
    curl_easy_setopt(transfer, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(transfer, CURLOPT_WRITEDATA, call);
    curl_easy_setopt(transfer, CURLOPT_HEADERFUNCTION, on_header_line);
    curl_easy_setopt(transfer, CURLOPT_HEADERDATA, call);
    curl_easy_setopt(transfer, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(transfer, CURLOPT_XFERINFODATA, call);
    curl_easy_setopt(transfer, CURLOPT_NOPROGRESS, 0L);
    if (request->user != NULL) {
        curl_easy_setopt(transfer, CURLOPT_USERNAME, request->user);
        curl_easy_setopt(transfer, CURLOPT_PASSWORD, request->password);
    }
    curl_easy_setopt(transfer, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(transfer, CURLOPT_PROXY, "");
    curl_easy_setopt(transfer, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(transfer, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    if (curl_easy_setopt(transfer, CURLOPT_SSL_CTX_FUNCTION, on_tls_context) == CURLE_OK) {
        curl_easy_setopt(transfer, CURLOPT_SSL_CTX_DATA, call);
        curl_easy_setopt(transfer, CURLOPT_CAINFO, NULL);
        curl_easy_setopt(transfer, CURLOPT_CAPATH, NULL);
    }
}

static void proceed(void *arg)
{
    struct http_call *call = arg;
    lookup_cancel(&call->v4);
    lookup_cancel(&call->v6);
    if (buf_len(&call->addresses) == 0) {
        finish(call, call->no_address);
        return;
    }
    if (!http_loop_open(&call->client->loop)) {
        const char *shortage = shortage_now();
        call->shortage = shortage != NULL ? shortage : "libcurl lacks descriptors or memory";
        finish(call, call->shortage);
        return;
    }
    call->error[0] = '\0';
    if (call->host[0] != '[') {
        /* The plus lets the entry age out of libcurl's cache. */
        char *entry = xasprintf("+%s:%s:%s", call->host, call->port, buf_text(&call->addresses));
        call->resolved = must_allocate(curl_slist_append(NULL, entry));
        free(entry);
        curl_easy_setopt(call->transfer, CURLOPT_RESOLVE, call->resolved);
    }
    CURLMcode code = curl_multi_add_handle(call->client->loop.multi, call->transfer);
    if (code != CURLM_OK)
        finish(call, curl_multi_strerror(code));
}

static void add_address(struct http_call *call, const struct endpoint *address)
{
    const struct http_request *request = &call->request;
    const char *objection =
        request->objection != NULL ? request->objection(request->arg, address) : NULL;
    if (objection != NULL) {
        snprintf(call->error, sizeof call->error, "the host is at an address that %s", objection);
        call->no_address = call->error;
        return;
    }
    char text[INET6_ADDRSTRLEN];
    bool ipv6 = address->any.sa_family == AF_INET6;
    buf_printf(&call->addresses, "%s%s%s%s", buf_len(&call->addresses) > 0 ? "," : "",
               ipv6 ? "[" : "", endpoint_address(address, text), ipv6 ? "]" : "");
}

static void on_addresses(void *arg, const struct dns_answer *answer)
{
    struct http_call *call = arg;
    if (answer->status == DNS_FAILED)
        call->no_address = "the look-up of the host's address failed";
    if (answer->shortage)
        call->shortage = answer->error;
    for (size_t i = 0; i < answer->count; i++)
        add_address(call, &answer->records[i].address);
    if (call->v4 == NULL && call->v6 == NULL)
        timer_start(&call->proceed, 0);
    else if (buf_len(&call->addresses) > 0)
        timer_start(&call->proceed, OTHER_FAMILY_WAIT_MS);
}

static void look_up(struct http_call *call, struct lookup **handle, enum dns_type type)
{
    if (call->request.local_name)
        resolver_find_host(call->client->resolver, handle, type, call->host, on_addresses, call);
    else
        resolver_find(call->client->resolver, handle, type, call->host, on_addresses, call);
}

static void find_addresses(struct http_call *call)
{
    struct span host = span_of(call->host);
    struct endpoint literal;
    call->no_address = "the host has no address";
    if (endpoint_parse(host.ptr[0] == '[' ? span_skip(span_head(host, host.len - 1), 1) : host, 0,
                       &literal)) {
        add_address(call, &literal);
    } else if (host.ptr[0] != '[') {
        look_up(call, &call->v4, DNS_A);
        if (!call->request.ipv4_only)
            look_up(call, &call->v6, DNS_AAAA);
    }
}

/* libcurl would convert a name that is not ASCII, and then look it up by itself. */
static bool read_url(struct http_call *call, const char *url)
{
    return (span_starts(span_of(url), "http://") || span_starts(span_of(url), "https://")) &&
           curl_url_set(call->url, CURLUPART_URL, url, 0) == CURLUE_OK &&
           curl_url_get(call->url, CURLUPART_HOST, &call->host, 0) == CURLUE_OK &&
           curl_url_get(call->url, CURLUPART_PORT, &call->port, CURLU_DEFAULT_PORT) == CURLUE_OK &&
           span_is_ascii(span_of(call->host));
}

char *http_host_of(const char *url)
{
    struct http_call call = { .url = must_allocate(curl_url()) };
    char *host = read_url(&call, url) ? xstrdup(call.host) : NULL;
    curl_url_cleanup(call.url);
    curl_free(call.host);
    curl_free(call.port);
    return host;
}

void http_get(struct http_client *client, struct http_call **handle,
              const struct http_request *request)
{
    assert(*handle == NULL);
    struct http_call *call = *handle = xmalloc(sizeof *call);
    *call = (struct http_call){ .client = client,
                                .handle = handle,
                                .request = *request,
                                .socket = -1,
                                .transfer = must_allocate(curl_easy_init()),
                                .url = must_allocate(curl_url()) };
    call->request.url = call->request.user_agent = NULL;
    call->request.user = call->request.password = NULL;
    call->request.fields = NULL;
    timer_init(&call->deadline, on_deadline, call);
    timer_init(&call->proceed, proceed, call);
    timer_start(&call->deadline, request->timeout_ms);
    set_options(call, request);

    if (client->calls++ >= CALL_LIMIT)
        call->no_address = call->shortage = "too many HTTP requests are open";
    else if (!read_url(call, request->url))
        call->no_address = "it is not an HTTP or HTTPS URL with an ASCII host";
    else if (!add_fields(call, request->fields))
        call->no_address = "a header field has a malformed name or a line break";
    else
        find_addresses(call);
    if (call->v4 == NULL)
        timer_start(&call->proceed, 0);
}

void http_post(struct http_client *client, struct http_call **handle,
               const struct http_request *request, const struct http_upload *upload)
{
    http_get(client, handle, request); /* Which starts nothing before the loop's next turn. */
    struct http_call *call = *handle;
    call->upload = *upload;
    call->upload.content_type = NULL;
    add_field(call, "Content-Type", upload->content_type);
    add_field(call, "Transfer-Encoding", "chunked");
    curl_easy_setopt(call->transfer, CURLOPT_POST, 1L);
    curl_easy_setopt(call->transfer, CURLOPT_READFUNCTION, on_read);
    curl_easy_setopt(call->transfer, CURLOPT_READDATA, call);
    /* The body could not be sent again if an idle connection turned out to be dead. */
    curl_easy_setopt(call->transfer, CURLOPT_FRESH_CONNECT, 1L);
    curl_easy_setopt(call->transfer, CURLOPT_FORBID_REUSE, 1L);
}

void http_send(struct http_client *client, struct http_call **handle,
               const struct http_request *request, const char *method, const char *content_type,
               struct span body)
{
    http_get(client, handle, request);
    struct http_call *call = *handle;
    if (!is_token(method) ||
        !add_field(call, "Content-Type", content_type != NULL ? content_type : "")) {
        refuse(call, "the method or the content type is malformed");
    } else if (strcmp(method, "HEAD") == 0) {
        curl_easy_setopt(call->transfer, CURLOPT_NOBODY, 1L);
    } else if (body.len > 0 || strcmp(method, "GET") != 0) {
        curl_easy_setopt(call->transfer, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body.len);
        curl_easy_setopt(call->transfer, CURLOPT_COPYPOSTFIELDS, body.len > 0 ? body.ptr : "");
        curl_easy_setopt(call->transfer, CURLOPT_CUSTOMREQUEST, method);
    }
}

void http_form_add(struct buf *form, const char *name, const char *value)
{
    if (value == NULL)
        return;
    if (buf_len(form) > 0)
        buf_append_byte(form, '&');
    percent_encode(span_of(name), form);
    buf_append_byte(form, '=');
    percent_encode(span_of(value), form);
}

void http_resume(struct http_call *call)
{
    if (!call->paused)
        return;
    call->paused = false;
    curl_easy_pause(call->transfer, CURLPAUSE_CONT);
}

void http_cancel(struct http_call **handle)
{
    if (*handle != NULL)
        call_free(*handle);
    *handle = NULL;
}

struct http_client *http_client_new(struct resolver *resolver, X509_STORE *trusted)
{
    struct http_client *client = xmalloc(sizeof *client);
    *client = (struct http_client){ .resolver = resolver, .trusted = trusted };
    http_loop_init(&client->loop, on_transfer_end, on_socket);
    return client;
}

void http_client_free(struct http_client **handle)
{
    if (*handle == NULL)
        return;
    assert((*handle)->calls == 0);
    http_loop_free(&(*handle)->loop);
    free(*handle);
    *handle = NULL;
}
