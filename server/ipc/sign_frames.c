#include "server/ipc/sign_frames.h"

#include "storage/fields.h"

enum { LONGEST_KEY_NAME = 512, LONGEST_LIST = 1024 * MOST_KEYS_OF_A_SOURCE };

static const struct packed_field key_label_fields[] = {
    PACKED(key_label, domain),
    PACKED(key_label, selector),
    PACKED(key_label, is_ed25519),
    { 0 },
};
DEFINE_PACKING(key_label)

static bool is_name_or_empty(const char *text)
{
    return text[0] == '\0' || dkim_is_name(span_of(text));
}

static const struct packed_field request_fields[] = {
    PACKED(sign_request, serial),   PACKED(sign_request, tag),
    PACKED(sign_request, source),   PACKED(sign_request, domain),
    PACKED(sign_request, selector), PACKED(sign_request, name),
    PACKED(sign_request, pem),      PACKED(sign_request, labels),
    PACKED(sign_request, digests),  { 0 },
};

void sign_put_request(struct buf *out, const struct sign_request *request)
{
    fields_put(out, request_fields, request);
}

void sign_send_request(struct channel *channel, const struct sign_request *request)
{
    sign_put_request(channel_begin(channel, LINK_SIGN), request);
    channel_end(channel);
}

bool sign_read_request(struct wire *in, struct sign_request *request)
{
    return fields_get(in, request_fields, request) && wire_finished(in) &&
           request->source <= KEYS_OF_FOLDER && dkim_is_name(span_of(request->domain)) &&
           is_name_or_empty(request->selector) && span_of(request->name).len <= LONGEST_KEY_NAME &&
           request->pem.len <= DKIM_PEM_LIMIT && request->labels.len <= LONGEST_LIST &&
           request->digests.len <= LONGEST_LIST;
}

static const struct packed_field answer_fields[] = {
    PACKED(sign_answer, serial),
    PACKED(sign_answer, result),
    PACKED(sign_answer, domain),
    PACKED(sign_answer, problem),
    PACKED(sign_answer, labels),
    PACKED(sign_answer, signatures),
    { 0 },
};

void sign_send_answer(struct channel *channel, const struct sign_answer *answer)
{
    fields_put(channel_begin(channel, LINK_SIGNED), answer_fields, answer);
    channel_end(channel);
}

/* Labels and signatures go into a message's header, where they must not add a tag or a line. */
static bool are_labels(struct span packed)
{
    struct wire labels = { .rest = packed };
    size_t count = 0;
    for (struct key_label each; key_label_next(&labels, &each);)
        if (++count > MOST_KEYS_OF_A_SOURCE || !is_name_or_empty(each.domain) ||
            !dkim_is_name(span_of(each.selector)))
            return false;
    return wire_finished(&labels);
}

static bool are_signatures(struct span packed)
{
    struct wire signatures = { .rest = packed };
    while (wire_more(&signatures)) {
        struct span each = wire_span(&signatures);
        if (each.len == 0 || !span_is_visible(each) || span_has_any(each, ";"))
            return false;
    }
    return packed.len <= 2 * (size_t)LONGEST_LIST;
}

bool sign_read_answer(struct wire *in, struct sign_answer *answer)
{
    return fields_get(in, answer_fields, answer) && wire_finished(in) &&
           answer->result <= SIGN_NEEDS_PEM && is_name_or_empty(answer->domain) &&
           are_labels(answer->labels) && are_signatures(answer->signatures);
}

void sign_send_keys_wanted(struct channel *master, const char *domain)
{
    wire_put_text(channel_begin(master, CONTROL_KEYS_WANTED), domain);
    channel_end(master);
}

bool sign_read_keys_wanted(struct wire *in, const char **domain)
{
    *domain = wire_text(in);
    return wire_finished(in) && is_name_or_empty(*domain);
}

static const struct packed_field found_fields[] = {
    PACKED(keys_found, wanted),
    PACKED(keys_found, domain),
    PACKED(keys_found, has_pipe),
    { 0 },
};

void sign_send_keys_found(struct channel *signer, const struct keys_found *found)
{
    fields_put(channel_begin(signer, CONTROL_KEYS), found_fields, found);
    channel_end(signer);
}

bool sign_read_keys_found(struct wire *in, struct keys_found *found)
{
    return fields_get(in, found_fields, found) && wire_finished(in);
}
