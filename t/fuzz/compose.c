/* t/fuzz/compose.c - the JSON of POST /send and POST /send-batch. */
#include <string.h>

#include "proto/line_length.h"
#include "server/compose/compose.h"
#include "server/compose/template/template.h"
#include "t/fuzz/fuzz.h"

/* No value adds a recipient or breaks a line. */
static void compose_batch(json_t *request)
{
    struct buf error = { 0 };
    struct template_setup setup = { json_object_get(request, "template"),
                                    json_object_get(request, "values"), "relay.test", 100000 };
    struct mail_template *mail = json_is_object(setup.fields) ? template_new(&setup, &error) : NULL;
    const json_t *recipients = json_object_get(request, "recipients");
    size_t first_count = 0;
    for (size_t i = 0; mail != NULL && i < json_array_size(recipients); i++) {
        struct composed composed = { 0 };
        buf_clear(&error);
        if (template_compose(mail, json_array_get(recipients, i), &composed, &error)) {
            assert(has_only_crlf(buf_peek(&composed.message)));
            /* The recipient may also be among the template's copies. */
            assert(first_count == 0 || composed.to_count <= first_count + 1);
            if (first_count == 0)
                first_count = composed.to_count;
        } else {
            assert(buf_len(&error) > 0);
        }
        composed_free(&composed);
    }
    template_free(&mail);
    buf_free(&error);
}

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
    compose_batch(request);
    composed_free(&composed);
    buf_free(&error);
    json_decref(request);
}
