#include "proto/sasl_server.h"

#include <string.h>

#include "base/base64.h"

const char *sasl_server_challenge(const struct sasl_server *server)
{
    if (server->mechanism == SASL_PLAIN)
        return "";
    return server->user == NULL ? "VXNlcm5hbWU6" /* Username: */ : "UGFzc3dvcmQ6" /* Password: */;
}

static bool take_text(char **credential, struct span text)
{
    if (text.len == 0 || text.len > CREDENTIAL_LIMIT || memchr(text.ptr, '\0', text.len) != NULL ||
        !span_is_utf8(text))
        return false;
    *credential = span_dup(text);
    return true;
}

static bool take_user(struct sasl_server *server, struct span user)
{
    return !span_has_control(user) && take_text(&server->user, user);
}

/* The first slot is for a user to act as, which nobody may. Clients put their own name or their
 * sender's address there, so it counts only where the name is missing, and needs its password. */
static enum sasl_progress take_plain(struct sasl_server *server, struct span message)
{
    struct span first = span_cut(&message, '\0');
    bool has_three_slots = message.len > 0 && memchr(message.ptr, '\0', message.len) != NULL;
    struct span user = has_three_slots ? span_cut(&message, '\0') : SPAN("");
    message.len -= message.len > 0 && message.ptr[message.len - 1] == '\0'; /* As C ends it. */
    bool usable =
        take_user(server, user.len > 0 ? user : first) && take_text(&server->password, message);
    return usable ? SASL_COMPLETE : SASL_UNUSABLE;
}

static enum sasl_progress take_decoded(struct sasl_server *server, struct span response)
{
    if (server->mechanism == SASL_PLAIN)
        return take_plain(server, response);
    if (server->user == NULL)
        return take_user(server, response) ? SASL_CONTINUES : SASL_UNUSABLE;
    return take_text(&server->password, response) ? SASL_COMPLETE : SASL_UNUSABLE;
}

enum sasl_progress sasl_server_take(struct sasl_server *server, struct span response)
{
    if (span_is(response, "*"))
        return SASL_CANCELLED;
    if (response.len == 0 || span_is(response, "="))
        return SASL_UNUSABLE;
    struct buf decoded = { 0 };
    enum sasl_progress progress = base64_decode(response, &decoded)
                                      ? take_decoded(server, buf_peek(&decoded))
                                      : SASL_UNDECODABLE;
    explicit_bzero(decoded.data, decoded.capacity);
    buf_free(&decoded);
    return progress;
}

void sasl_server_free(struct sasl_server *server)
{
    if (server->password != NULL)
        explicit_bzero(server->password, strlen(server->password));
    free(server->password);
    free(server->user);
    *server = (struct sasl_server){ 0 };
}
