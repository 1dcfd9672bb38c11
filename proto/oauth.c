#include "proto/oauth.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"

static char *copy_token(const json_t *value, char least)
{
    struct span text = json_span(value);
    for (size_t i = 0; i < text.len; i++)
        if (text.ptr[i] < least || text.ptr[i] > '~')
            return NULL;
    return text.len > 0 && text.len <= OAUTH_TOKEN_LIMIT ? span_dup(text) : NULL;
}

/* Microsoft's older endpoints write the number as text. */
static int64_t lifetime_of(const json_t *answer)
{
    uint64_t written;
    int64_t seconds = json_get_int(answer, "expires_in");
    if (span_to_u64(json_span(json_object_get(answer, "expires_in")), &written))
        seconds = written < INT32_MAX ? (int64_t)written : INT32_MAX;
    return seconds > 0 ? lesser(seconds, DAY_MS / SECOND_MS) * SECOND_MS : HOUR_MS;
}

/* The text reaches logs and notices, and an endpoint may quote the request. So only the standard's
 * codes are repeated, and the number by which Microsoft's manual explains them. */
static void describe_refusal(long status, const json_t *json, struct oauth_answer *answer)
{
    static const char *const codes[] = {
        "invalid_request",        "invalid_client", "invalid_grant", "unauthorized_client",
        "unsupported_grant_type", "invalid_scope",  "access_denied", "temporarily_unavailable",
    };
    struct buf text = { 0 };
    buf_printf(&text, "HTTP status %ld", status);
    for (size_t i = 0; i < COUNT_OF(codes); i++)
        if (strcmp(text_in(json, "error"), codes[i]) == 0)
            buf_printf(&text, ", %s", codes[i]);
    int64_t number = json_integer_value(json_array_get(json_object_get(json, "error_codes"), 0));
    if (number > 0)
        buf_printf(&text, ", AADSTS%" PRId64, number);
    if (status == 200)
        buf_append_text(&text, ", but no bearer token");
    snprintf(answer->problem, sizeof answer->problem, "%s", buf_text(&text));
    buf_free(&text);
}

struct oauth_answer oauth_answer_read(long status, struct span body)
{
    struct oauth_answer answer = { 0 };
    json_t *json = json_read(body, NULL);
    const char *type = json_get_text(json, "token_type");
    if (status == 200) {
        answer.refresh_token = copy_token(json_object_get(json, "refresh_token"), ' ');
        answer.lifetime_ms = lifetime_of(json);
        if (type == NULL || span_is(span_of(type), "Bearer"))
            answer.access_token = copy_token(json_object_get(json, "access_token"), '!');
    }
    if (answer.access_token == NULL)
        describe_refusal(status, json, &answer);
    json_decref(json);
    return answer;
}

void oauth_answer_free(struct oauth_answer *answer)
{
    free(answer->access_token);
    free(answer->refresh_token);
    *answer = (struct oauth_answer){ 0 };
}

const char *oauth_client_scope(const char *token_url)
{
    return span_starts(span_of(token_url), "https://login.microsoftonline.com/")
               ? "https://outlook.office365.com/.default"
               : NULL;
}
