#include "server/api/batch/work.h"

#include <string.h>

#include "base/text_file.h"
#include "server/api/api.h"
#include "server/compose/template/template.h"

enum {
    VALUE_LIMIT = 100 * BATCH_LIMIT, /* A parsed value takes far more memory than its text. */
    SHOWN_ADDRESS_LIMIT = 320,
};

/* Takes over the line. */
static bool write_line(int fd, json_t *line, struct span message)
{
    struct buf text = { 0 };
    json_write(line, &text);
    buf_append_byte(&text, '\n');
    bool written = write_all(fd, buf_peek(&text)) && write_all(fd, message);
    buf_free(&text);
    json_decref(line);
    return written;
}

static void check_request(json_t *request, struct buf *error)
{
    const char *key;
    json_t *value;
    json_object_foreach (request, key, value)
        if (strcmp(key, "template") != 0 && strcmp(key, "recipients") != 0 &&
            strcmp(key, "values") != 0) {
            buf_printf(error, "A batch takes template, recipients and values, but not \"%.80s\"",
                       key);
            return;
        }
    size_t count = json_array_size(json_object_get(request, "recipients"));
    value = json_object_get(request, "values");
    if (!json_is_object(json_object_get(request, "template")))
        buf_append_text(error, "template must be an object with the fields of /send");
    else if (count == 0 || count > BATCH_LIMIT)
        buf_printf(error, "recipients must be an array of 1 to %d", BATCH_LIMIT);
    else if (json_is_string(value) || json_is_number(value) || json_array_size(value) > 0)
        buf_append_text(error, "values must be an object");
}

static json_t *read_request(struct span body, struct buf *error)
{
    struct buf cause = { 0 };
    json_t *request = NULL;
    if (json_measure(body).values > VALUE_LIMIT)
        buf_printf(&cause, "more than %d values", VALUE_LIMIT);
    else
        request = json_read(body, &cause);
    if (request == NULL)
        buf_printf(error, "Invalid JSON: %s", buf_text(&cause));
    else
        check_request(request, error);
    buf_free(&cause);
    return request;
}

static json_t *list_addresses(const json_t *recipients)
{
    json_t *addresses = json_array();
    for (size_t i = 0; i < json_array_size(recipients); i++) {
        const json_t *to = json_array_get(recipients, i);
        to = json_is_object(to) ? json_object_get(to, "to") : to;
        to = json_array_size(to) == 1 ? json_array_get(to, 0) : to;
        to = json_is_object(to) ? json_object_get(to, "address") : to;
        json_array_append_new(addresses,
                              json_of_span(span_head(json_span(to), SHOWN_ADDRESS_LIMIT)));
    }
    return json_pack("{so}", "addresses", addresses);
}

static json_t *describe(const struct composed *composed)
{
    json_t *to = json_array();
    for (size_t i = 0; i < composed->to_count; i++)
        json_array_append_new(to, json_of_text(composed->to[i]));
    return json_pack("{sososO*sI}", "from", json_of_text(composed->from), "to", to, "fields",
                     composed->fields, "size", (json_int_t)buf_len(&composed->message));
}

static bool write_message(int fd, struct mail_template *mail, json_t *recipient, size_t index)
{
    struct composed composed = { 0 };
    struct buf error = { 0 };
    bool made = template_compose(mail, recipient, &composed, &error);
    json_t *line =
        made ? describe(&composed) : json_pack("{so}", "error", json_of_span(buf_peek(&error)));
    json_set_int(line, "index", (int64_t)index);
    bool written = write_line(fd, line, made ? buf_peek(&composed.message) : SPAN(""));
    composed_free(&composed);
    buf_free(&error);
    return written;
}

bool batch_work(struct span body, json_t *const *answers, int fd)
{
    const struct api_config *config = &api.config->api;
    struct buf error = { 0 };
    json_t *request = read_request(body, &error);
    const json_t *recipients = json_object_get(request, "recipients");
    struct template_setup setup = {
        .fields = json_object_get(request, "template"),
        .values = json_object_get(request, "values"),
        .hostname = api.config->hostname,
        .size_limit = (size_t)(config->max_size > 0 ? config->max_size : config->max_buffered),
    };
    struct mail_template *mail = buf_len(&error) == 0 ? template_new(&setup, &error) : NULL;
    bool written =
        write_line(fd,
                   mail != NULL ? list_addresses(recipients)
                                : json_pack("{so}", "error", json_of_span(buf_peek(&error))),
                   SPAN(""));
    for (size_t i = 0; mail != NULL && written && i < json_array_size(recipients); i++)
        if (answers[i] == NULL)
            written = write_message(fd, mail, json_array_get(recipients, i), i);
    template_free(&mail);
    json_decref(request);
    buf_free(&error);
    return written;
}
