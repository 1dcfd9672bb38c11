/* t/fuzz/compose.c - the JSON of POST /send. */
#include <string.h>

#include "proto/line_length.h"
#include "server/compose/compose.h"
#include "t/fuzz/fuzz.h"

void fuzz(struct span input)
{
    json_t *request = json_read(input, NULL);
    struct composed composed = { 0 };
    struct buf error = { 0 };
    if (request != NULL && compose_message(request, "relay.test", &composed, &error)) {
        assert(has_only_crlf(buf_peek(&composed.message)));
        size_t column = 0;
        assert(lines_fit(&column, buf_peek(&composed.message)) ||
               memmem(input.ptr, input.len, "raw", 3) != NULL);
        for (size_t i = 0; i < composed.to_count; i++)
            assert(strpbrk(composed.to[i], "\r\n") == NULL);
        /* Only a key, or a message or part that is given whole, can open a line of the header. */
        const char *text = buf_text(&composed.message), *added = strstr(text, "\nInjected:");
        const char *body = strstr(text, "\r\n\r\n");
        assert(added == NULL || (body != NULL && added > body) ||
               memmem(input.ptr, input.len, "raw", 3) != NULL ||
               memmem(input.ptr, input.len, "headers", 7) != NULL);
    }
    composed_free(&composed);
    buf_free(&error);
    json_decref(request);
}
