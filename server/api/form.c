#include "server/api/form.h"

#include "base/hex.h"
#include "server/api/exchange.h"

enum {
    VALUE_LIMIT = 200000, /* A parsed value takes far more memory than its text. */
    MULTIPART_BUFFER = 16 << 10,
    /* Small, as libmicrohttpd may move all that it holds for each byte that it skips. */
    MULTIPART_SLICE = 128,
};

struct form {
    json_t *fields;
    size_t count;
    struct buf *error;
    char *name; /* Of the multipart field that is being read. */
    struct buf value;
};

json_t *form_decode(struct span escaped)
{
    struct buf plain = { 0 };
    percent_decode(escaped, &plain);
    json_t *string = json_of_span(buf_peek(&plain));
    buf_free(&plain);
    return string;
}

static void plus_to_space(struct buf *body)
{
    for (size_t at = body->start; at < body->end; at++)
        if (body->data[at] == '+')
            body->data[at] = ' ';
}

/* Takes over name and value. */
static void add_field(struct form *form, json_t *name, json_t *value)
{
    struct span key = json_span(name);
    bool listed = key.len > 2 && span_is(span_skip(key, key.len - 2), "[]");
    char *bare = span_dup(span_head(key, listed ? key.len - 2 : key.len));
    json_t *earlier = json_object_get(form->fields, bare);
    if (json_is_array(earlier))
        json_array_append_new(earlier, value);
    else if (earlier != NULL)
        json_object_set_new(form->fields, bare, json_pack("[Oo]", earlier, value));
    else
        json_object_set_new(form->fields, bare, listed ? json_pack("[o]", value) : value);
    free(bare);
    json_decref(name);
    if (++form->count == VALUE_LIMIT + 1)
        buf_printf(form->error, "Invalid form: more than %d fields", VALUE_LIMIT);
}

static void read_url_encoded(struct form *form, struct buf *body)
{
    plus_to_space(body);
    for (struct span rest = buf_peek(body); rest.len > 0 && buf_len(form->error) == 0;) {
        struct span value = span_cut(&rest, '&');
        struct span name = span_cut(&value, '=');
        if (name.len > 0)
            add_field(form, form_decode(name), form_decode(value));
    }
}

static void end_part(struct form *form)
{
    if (form->name != NULL)
        add_field(form, json_of_text(form->name), json_of_span(buf_peek(&form->value)));
    free(form->name);
    form->name = NULL;
    buf_free(&form->value);
}

static enum MHD_Result on_part(void *arg, enum MHD_ValueKind kind, const char *name,
                               const char *filename, const char *type, const char *encoding,
                               const char *bytes, uint64_t offset, size_t count)
{
    struct form *form = arg;
    /* A part may open with a call that brings nothing. */
    bool continues = buf_len(&form->value) == 0 && span_equal(span_of(form->name), span_of(name));
    if (offset == 0 && !continues) {
        end_part(form);
        form->name = name != NULL ? xstrdup(name) : NULL;
    }
    if (filename != NULL && buf_len(form->error) == 0)
        buf_append_text(form->error, "Invalid form: it holds a file; send attachments in JSON");
    buf_append(&form->value, (struct span){ bytes, count });
    return buf_len(form->error) == 0 ? MHD_YES : MHD_NO;
}

static void read_multipart(struct form *form, struct request *request, struct span body)
{
    struct MHD_PostProcessor *parser =
        MHD_create_post_processor(exchange_of(request)->peer, MULTIPART_BUFFER, on_part, form);
    bool good = parser != NULL;
    for (; good && body.len > 0; body = span_skip(body, MULTIPART_SLICE))
        good = MHD_post_process(parser, body.ptr, span_head(body, MULTIPART_SLICE).len) == MHD_YES;
    good &= parser != NULL && MHD_destroy_post_processor(parser) == MHD_YES;
    end_part(form);
    if (!good && buf_len(form->error) == 0)
        buf_append_text(form->error, "Invalid form: it is not whole, or lacks its boundary");
}

static void read_json(struct form *form, struct span body)
{
    struct buf cause = { 0 };
    json_decref(form->fields);
    form->fields = NULL;
    if (json_measure(body).values > VALUE_LIMIT)
        buf_printf(&cause, "more than %d values", VALUE_LIMIT);
    else
        form->fields = json_read(body, &cause);
    if (!json_is_object(form->fields))
        buf_printf(form->error, "Invalid JSON: %s",
                   form->fields != NULL ? "expected an object" : buf_text(&cause));
    buf_free(&cause);
}

static bool is_json(struct span type)
{
    struct span suffix = type;
    span_cut(&suffix, '+');
    return span_is(type, "application/json") || span_is(suffix, "json");
}

int form_parse(struct request *request, json_t **fields, struct buf *error)
{
    struct span body = buf_peek(&request->body);
    struct span parameters = span_of(request_header(request, "Content-Type"));
    struct span type = span_trim(span_cut(&parameters, ';'));
    struct form form = { .fields = *fields = json_object(), .error = error };
    if (body.len == 0)
        return 200;
    int refusal = 400;
    /* `curl -d` calls JSON a form too. No form begins with a brace, which would be encoded. */
    bool is_form = span_is(type, "application/x-www-form-urlencoded");
    if (is_json(type) || (is_form && span_starts(span_trim(body), "{"))) {
        read_json(&form, body);
    } else if (is_form) {
        read_url_encoded(&form, &request->body);
    } else if (span_is(type, "multipart/form-data")) {
        read_multipart(&form, request, body);
    } else {
        refusal = 415;
        buf_append_text(error, "The body must be JSON or a form");
    }
    buf_free(&request->body);

    *fields = buf_len(error) == 0 ? form.fields : NULL;
    if (*fields != NULL)
        return 200;
    json_decref(form.fields);
    return refusal;
}

void form_refuse(struct request *request, int status, const char *cause)
{
    reply_refusal(request, status, status == 415 ? "UnsupportedMediaType" : "InvalidContent", "%s",
                  cause);
}

json_t *form_read(struct request *request)
{
    json_t *fields;
    struct buf error = { 0 };
    int status = form_parse(request, &fields, &error);
    if (status != 200)
        form_refuse(request, status, buf_text(&error));
    buf_free(&error);
    return fields;
}
