/* t/fuzz/http.c - a connection to the API, up to its routes: framing, origin, token, query and
 * form. One route, which echoes the parameters, stands for them all. */
#include "server/api/http.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/loop.h"
#include "server/api/access.h"
#include "server/api/api.h"
#include "server/api/form.h"
#include "server/api/parameters.h"
#include "server/api/router.h"
#include "t/fuzz/fuzz.h"

#define TOKEN "0123456789abcdef"

enum { BUFFERED = 4000, TURN_LIMIT = 10000 };

struct api api;
static size_t open_requests;

static void assert_survives_writing(json_t *value)
{
    struct buf text = { 0 };
    json_write(value, &text);
    json_t *again = json_read(buf_peek(&text), NULL);
    assert(json_equal(value, again));
    json_decref(again);
    buf_free(&text);
}

static bool is_guarded(const struct request *request)
{
    return strcmp(request->path, "/send") == 0;
}

static void on_begin(struct request *request)
{
    assert(!is_guarded(request) || strstr(request_header(request, "Authorization"), TOKEN) != NULL);
    request->state = &open_requests;
    open_requests++;
}

static void on_end(struct request *request)
{
    assert(buf_len(&request->body) <= BUFFERED);
    json_t *query = request_query(request), *form = form_read(request);
    assert_survives_writing(query);
    json_decref(query);
    if (form == NULL)
        return;
    assert(json_is_object(form));
    assert_survives_writing(form);
    reply_json(request, 200, form);
}

static void on_release(struct request *request)
{
    open_requests--;
}

bool router_find(struct request *request)
{
    static const struct handler echo = { .begin = on_begin, .end = on_end, .release = on_release };
    static const struct parameter none[] = { NOTHING };
    if (!access_check_origin(request))
        return false;
    request->admission.needed = is_guarded(request) ? SCOPE_SEND : SCOPE_NONE;
    request->parameters = (struct parameters){ .list = none };
    request->handler = &echo;
    return true;
}

static void start(void)
{
    static const char *tokens[] = { TOKEN };
    static struct config config = { .api = { .enabled = true,
                                             .host = "127.0.0.1",
                                             .tokens = { .items = tokens, .count = 1 },
                                             .max_buffered = BUFFERED,
                                             .max_clients = 10,
                                             .timeout_ms = 600000 } };
    api.config = &config;
    api.credentials = api_credentials_load(&config.api, &(struct buf){ 0 });
    signal(SIGPIPE, SIG_IGN);
    loop_open();
    bool opened = http_open(&config.api, NULL, NULL);
    assert(opened);
}

/* Input that opens with a media type is a body, and is given the right length. */
static void send_request(int fd, struct span input)
{
    struct buf request = { 0 };
    if (span_starts(input, "application/") || span_starts(input, "multipart/")) {
        struct span type = span_cut(&input, '\n');
        buf_printf(&request, "POST / HTTP/1.1\r\nContent-Type: %.*s\r\n", SPAN_ARG(type));
        buf_printf(&request, "Content-Length: %zu\r\n\r\n", input.len);
    }
    buf_append(&request, input);
    send(fd, buf_text(&request), buf_len(&request), 0);
    buf_free(&request);
}

void fuzz(struct span input)
{
    if (api.config == NULL)
        start();
    int ends[2];
    struct endpoint peer;
    endpoint_parse(SPAN("127.0.0.1"), 1, &peer);
    int failed = socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends);
    assert(!failed);
    send_request(ends[0], input);
    http_serve(ends[1], &peer);

    char reply[1 << 16];
    for (int turn = 0, quiet = 0; quiet < 8; turn++) {
        assert(turn < TURN_LIMIT);
        ev_run(process_loop, EVRUN_NOWAIT);
        quiet = read(ends[0], reply, sizeof reply) > 0 ? 0 : quiet + 1;
    }
    close(ends[0]);
    for (int turn = 0; turn < 4 || open_requests > 0; turn++) {
        assert(turn < TURN_LIMIT); /* A client that has gone holds nothing. */
        ev_run(process_loop, EVRUN_NOWAIT);
    }
}
