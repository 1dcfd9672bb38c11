#include "server/ipc/upload_frames.h"

#include "storage/op.h"

static const struct packed_field part_fields[] = {
    PACKED(upload_part, tag),
    PACKED(upload_part, id),
    PACKED(upload_part, chunk),
    PACKED(upload_part, chunk_number),
    { 0 },
};

static bool read_part(struct wire *in, struct upload_part *part)
{
    return fields_get(in, part_fields, part) && part->chunk.len <= STORE_CHUNK_SIZE &&
           part->chunk_number >= 0;
}

void link_send_upload_part(struct channel *channel, const struct upload_part *part)
{
    fields_put(channel_begin(channel, LINK_UPLOAD_PART), part_fields, part);
    channel_end(channel);
}

bool link_read_upload_part(struct wire *in, struct upload_part *part)
{
    return read_part(in, part) && wire_finished(in);
}

void link_send_upload_commit(struct channel *channel, const struct upload_commit *commit,
                             const struct upload_recipient *recipients)
{
    struct buf *out = channel_begin(channel, LINK_UPLOAD_COMMIT);
    fields_put(out, part_fields, &commit->last);
    wire_put_span(out, commit->envelope);
    wire_put_int(out, commit->due_ms);
    for (size_t i = 0; i < commit->recipient_count; i++) {
        wire_put_text(out, recipients[i].address);
        wire_put_text(out, recipients[i].domain);
        wire_put_text(out, recipients[i].zone);
        wire_put_span(out, recipients[i].fields);
    }
    channel_end(channel);
}

bool link_next_upload_recipient(struct wire *recipients, struct upload_recipient *recipient)
{
    if (!wire_more(recipients))
        return false;
    recipient->address = wire_text(recipients);
    recipient->domain = wire_text(recipients);
    recipient->zone = wire_text(recipients);
    recipient->fields = wire_span(recipients);
    return !recipients->bad;
}

bool link_read_upload_commit(struct wire *in, struct upload_commit *commit)
{
    bool fits = read_part(in, &commit->last);
    commit->envelope = wire_span(in);
    commit->due_ms = wire_int(in);
    commit->recipients = *in;
    commit->recipient_count = 0;
    for (struct upload_recipient each; link_next_upload_recipient(in, &each);)
        commit->recipient_count++;
    return fits && wire_finished(in);
}

void link_send_upload_failure(struct channel *channel, const struct upload_failure *failed)
{
    struct buf *out = channel_begin(channel, LINK_UPLOAD_FAILED);
    wire_put_int(out, failed->tag);
    failure_put(out, &failed->failure);
    channel_end(channel);
}

bool link_read_upload_failure(struct wire *in, struct upload_failure *failed)
{
    failed->tag = wire_int(in);
    failed->failure = failure_get(in);
    return wire_finished(in);
}
