#include "server/lua/analyzer.h"

#include "server/intake/feed.h"
#include "server/lua/run.h"

enum { PIECE_SIZE = 64 << 10, BACKLOG_LIMIT = 4 * PIECE_SIZE };

struct analyzer {
    struct reader reader;
    char *key;
    json_t *envelope, *as_given;
    struct run *run;
    struct buf backlog;
    bool ended, hungry;
};

static void analyzer_free(struct analyzer *analyzer)
{
    run_cancel(&analyzer->run);
    json_decref(analyzer->envelope);
    json_decref(analyzer->as_given);
    buf_free(&analyzer->backlog);
    free(analyzer->key);
    free(analyzer);
}

/* The limits apply to each piece, as neither a client's pace nor a message's size is the script's
 * doing. */
static int push_piece(lua_State *lua, int status, lua_KContext unused)
{
    struct run *run = check_run(lua);
    struct analyzer *analyzer = run->request.arg;
    struct span piece = span_head(buf_peek(&analyzer->backlog), PIECE_SIZE);
    if (piece.len > 0 || status == LUA_YIELD)
        run_renew_limits(run);
    if (piece.len == 0) {
        lua_pushnil(lua);
        return 1;
    }
    push_span(lua, piece);
    buf_consume(&analyzer->backlog, piece.len);
    reader_set_full(&analyzer->reader, buf_len(&analyzer->backlog) > BACKLOG_LIMIT);
    return 1;
}

static int next_piece(lua_State *lua)
{
    struct run *run = check_run_can_wait(lua);
    if (run != lua_touserdata(lua, lua_upvalueindex(1)) ||
        run->request.extra_argument != next_piece)
        return luaL_error(lua, "this source belongs to another message");
    struct analyzer *analyzer = run->request.arg;
    if (buf_len(&analyzer->backlog) > 0) {
        timer_start(&run->pause, 0); /* Or renewed limits would let it keep the loop. */
    } else if (analyzer->ended) {
        return push_piece(lua, LUA_OK, 0);
    } else {
        analyzer->hungry = true;
        timer_stop(&run->deadline);
    }
    return run_wait(lua, push_piece);
}

static void wake(struct analyzer *analyzer)
{
    if (analyzer->hungry)
        timer_start(&analyzer->run->pause, 0);
    analyzer->hungry = false;
}

static void on_read(struct reader *reader, struct span bytes)
{
    struct analyzer *analyzer = CONTAINER_OF(reader, struct analyzer, reader);
    buf_append(&analyzer->backlog, bytes);
    reader_set_full(reader, buf_len(&analyzer->backlog) > BACKLOG_LIMIT);
    if (bytes.len > 0)
        wake(analyzer);
}

static void on_end(struct reader *reader)
{
    struct analyzer *analyzer = CONTAINER_OF(reader, struct analyzer, reader);
    analyzer->ended = true;
    wake(analyzer);
}

static void on_cancel(struct reader *reader)
{
    analyzer_free(CONTAINER_OF(reader, struct analyzer, reader));
}

static void on_done(void *arg, const struct hook_result *result, const char *problem)
{
    struct analyzer *analyzer = arg;
    const char *key;
    json_t *value;
    json_object_foreach (analyzer->envelope, key, value) {
        if (!json_equal(value, json_object_get(analyzer->as_given, key)))
            json_object_set(analyzer->reader.findings, key, value);
    }
    struct hook_result outcome =
        result != NULL ? *result : hook_failure("analyzer", analyzer->key, problem);
    reader_close(&analyzer->reader, &outcome);
    analyzer_free(analyzer);
}

void analyzers_start(void *state, struct hook_turn *turn)
{
    static const struct reader_events events = { on_read, on_end, on_cancel };
    struct script *script = state;
    for (int number = 1; number <= script->analyzers.count; number++) {
        struct analyzer *analyzer = xmalloc(sizeof *analyzer);
        *analyzer = (struct analyzer){ .key = xstrdup(script->key),
                                       .envelope = json_deep_copy(turn->arguments.values[0]),
                                       .as_given = json_deep_copy(turn->arguments.values[0]) };
        reader_open(&analyzer->reader, turn, &events);
        run_start(&analyzer->run, &(struct run_request){ .script = script,
                                                         .hook = HOOK_MESSAGE_STORE,
                                                         .functions = script->analyzers.reference,
                                                         .first = number,
                                                         .last = number,
                                                         .arguments.values = { analyzer->envelope },
                                                         .extra_argument = next_piece,
                                                         .done = on_done,
                                                         .arg = analyzer });
    }
    hook_pass(turn);
}
