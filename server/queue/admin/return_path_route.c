/* server/queue/admin/return_path_route.c - says which delivery a signed return path names. */
#include "proto/header_decode.h"
#include "proto/tags.h"
#include "server/queue/admin/routes.h"
#include "server/queue/mail/return_path.h"

enum { SUBJECT_LIMIT = 500 };

static json_t *view_sent_mail(const struct sent_mail *mail)
{
    json_t *view =
        json_pack("{s:s, s:s, s:s, s:s, s:o, s:o, s:o*}", "id", mail->id, "seq", mail->seq,
                  "recipient", mail->recipient, "sender", mail->sender, "arrived",
                  json_of_time(mail->arrival_ms), "sent", json_of_time(mail->sent_ms), "tags",
                  mail->tags != NULL ? tags_to_json(span_of(mail->tags)) : NULL);
    json_set_text(view, "tenant", mail->tenant);
    json_set_text(view, "zone", mail->zone);
    json_set_text(view, "messageId", mail->message_id);
    struct buf subject = { 0 };
    header_show(span_of(mail->subject), SUBJECT_LIMIT, &subject);
    json_set_text(view, "subject", mail->subject != NULL ? buf_text(&subject) : NULL);
    buf_free(&subject);
    json_set_text(view, "list", mail->list);
    json_set_text(view, "notify", mail->notify);
    json_set_text(view, "envid", mail->envid);
    return view;
}

static void on_traced(void *question, enum trace_result result, const struct sent_mail *mail)
{
    if (result == TRACE_FOUND)
        answer_json(question, 200, view_sent_mail(mail));
    else if (result == TRACE_UNAVAILABLE)
        answer_store_away(question);
    else if (result == TRACE_FORGOTTEN)
        answer_error(question, 404, "That return path has expired, or its tenant was deleted");
    else
        answer_error(question, 404, "That is no return path of this relay's");
}

void route_get_return_path(struct question *question, json_t *parameters)
{
    const char *path = path_text(parameters, "path");
    if (store_is_open(question))
        return_path_trace(admin_context(), &path, 1, on_traced, question);
}
