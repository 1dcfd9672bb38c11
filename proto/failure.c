#include "proto/failure.h"

#include <stdarg.h>
#include <stdio.h>

void failure_set_cause(struct failure *failure, struct span cause)
{
    span_copy(failure->cause, sizeof failure->cause, cause);
    for (size_t i = 0; i < cause.len && i < sizeof failure->cause - 1; i++)
        if ((unsigned char)failure->cause[i] < ' ' || failure->cause[i] == 0x7f)
            failure->cause[i] = ' ';
    utf8_scrub(failure->cause);
}

struct failure failure_local(enum failure_scope scope, int code, struct enhanced_status status,
                             const char *format, ...)
{
    struct failure failure = { .scope = scope, .code = code, .status = status };
    char cause[sizeof failure.cause];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    failure_set_cause(&failure, span_of(cause));
    return failure;
}

void failure_put(struct buf *out, const struct failure *failure)
{
    wire_put_int(out, failure->scope);
    wire_put_int(out, failure->code);
    wire_put_raw(out, &failure->status, sizeof failure->status);
    wire_put_int(out, failure->from_peer);
    wire_put_int(out, failure->retry_after_s);
    wire_put_text(out, failure->cause);
}

struct failure failure_get(struct wire *in)
{
    struct failure failure = { .scope = (enum failure_scope)wire_int_below(in, FAILED_HOST + 1) };
    failure.code = (int)wire_int_below(in, 1000);
    wire_raw(in, &failure.status, sizeof failure.status);
    failure.from_peer = wire_int(in) != 0;
    failure.retry_after_s = (int)wire_int_below(in, INT32_MAX);
    failure_set_cause(&failure, span_of(wire_text(in)));
    return failure;
}
