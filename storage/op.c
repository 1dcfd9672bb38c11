#include "storage/op.h"

#include <bson/bson.h>
#include <string.h>

struct store_key store_key_new(int64_t unix_ms)
{
    enum { TIME_BYTES = 4 };
    bson_oid_t oid;
    bson_oid_init(&oid, NULL);
    struct store_key key = store_key_at(unix_ms);
    memcpy(key.bytes + TIME_BYTES, oid.bytes + TIME_BYTES, sizeof key.bytes - TIME_BYTES);
    return key;
}

struct store_key store_key_at(int64_t unix_ms)
{
    uint32_t seconds = BSON_UINT32_TO_BE((uint32_t)(unix_ms > 0 ? unix_ms / SECOND_MS : 0));
    struct store_key key = { 0 };
    memcpy(key.bytes, &seconds, sizeof seconds);
    return key;
}

bool store_key_equal(struct store_key a, struct store_key b)
{
    return memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
}

void store_row_put(struct buf *out, const struct store_row *row)
{
    wire_put_raw(out, &row->key, sizeof row->key);
    wire_put_text(out, row->id);
    wire_put_text(out, row->seq);
    wire_put_text(out, row->zone);
    wire_put_text(out, row->domain);
    wire_put_text(out, row->recipient);
    wire_put_text(out, row->session_id);
    wire_put_text(out, row->flow);
    wire_put_int(out, row->due_ms);
    wire_put_int(out, row->created_ms);
    wire_put_int(out, row->defer_count);
    wire_put_int(out, row->first_deferred_ms);
    wire_put_int(out, row->last_deferred_ms);
    wire_put_text(out, row->response);
    wire_put_span(out, row->trace);
    wire_put_span(out, row->fields);
}

bool store_row_next(struct wire *rows, struct store_row *row)
{
    if (!wire_more(rows))
        return false;
    wire_raw(rows, &row->key, sizeof row->key);
    row->id = wire_text(rows);
    row->seq = wire_text(rows);
    row->zone = wire_text(rows);
    row->domain = wire_text(rows);
    row->recipient = wire_text(rows);
    row->session_id = wire_text(rows);
    row->flow = wire_text(rows);
    row->due_ms = wire_int(rows);
    row->created_ms = wire_int(rows);
    row->defer_count = wire_int(rows);
    row->first_deferred_ms = wire_int(rows);
    row->last_deferred_ms = wire_int(rows);
    row->response = wire_text(rows);
    row->trace = wire_span(rows);
    row->fields = wire_span(rows);
    return !rows->bad;
}

void store_message_put(struct buf *out, const struct store_message *message)
{
    wire_put_raw(out, &message->file, sizeof message->file);
    wire_put_int(out, message->length);
    wire_put_int(out, message->chunk_count);
    wire_put_span(out, message->envelope);
    wire_put_span(out, message->first_chunk);
}

bool store_message_get(struct wire *in, struct store_message *message)
{
    wire_raw(in, &message->file, sizeof message->file);
    message->length = wire_int(in);
    message->chunk_count = wire_int(in);
    message->envelope = wire_span(in);
    message->first_chunk = wire_span(in);
    return !in->bad;
}

void store_flow_put(struct buf *out, const struct store_flow *flow)
{
    wire_put_text(out, flow->domain);
    wire_put_text(out, flow->name);
    wire_put_int(out, flow->due);
}

bool store_flow_next(struct wire *flows, struct store_flow *flow)
{
    if (!wire_more(flows))
        return false;
    flow->domain = wire_text(flows);
    flow->name = wire_text(flows);
    flow->due = wire_int(flows) != 0;
    return !flows->bad;
}

void store_marker_put(struct buf *out, const struct store_marker *marker)
{
    wire_put_raw(out, &marker->file, sizeof marker->file);
    wire_put_text(out, marker->id);
    wire_put_int(out, marker->was_writing);
    wire_put_int(out, marker->named);
}

bool store_marker_next(struct wire *markers, struct store_marker *marker)
{
    if (!wire_more(markers))
        return false;
    wire_raw(markers, &marker->file, sizeof marker->file);
    marker->id = wire_text(markers);
    marker->was_writing = wire_int(markers) != 0;
    marker->named = wire_int(markers) != 0;
    return !markers->bad;
}

void store_record_put(struct buf *out, const struct store_record *record)
{
    wire_put_text(out, record->key);
    wire_put_int(out, record->expires_ms);
    wire_put_span(out, record->value);
}

bool store_record_next(struct wire *records, struct store_record *record)
{
    if (!wire_more(records))
        return false;
    record->key = wire_text(records);
    record->expires_ms = wire_int(records);
    record->value = wire_span(records);
    return !records->bad;
}

bool store_op_runs_alone(enum store_op_kind kind)
{
    return kind >= STORE_CLAIM_EXPIRED && kind < STORE_LOAD;
}

bool store_op_uploads(const struct store_op *op)
{
    return op->kind == STORE_APPEND || op->kind == STORE_COMMIT;
}

bool store_op_changes_record(const struct store_op *op)
{
    return op->kind == STORE_PUT_RECORD || op->kind == STORE_DROP_RECORD;
}

void store_op_put(struct buf *out, const struct store_op *op)
{
    wire_put_int(out, op->kind);
    wire_put_text(out, op->id);
    wire_put_raw(out, &op->file, sizeof op->file);
    wire_put_int(out, op->opens);
    wire_put_int(out, op->frees_space);
    wire_put_int(out, op->chunk_number);
    wire_put_int(out, op->chunk_count);
    wire_put_int(out, op->length);
    wire_put_text(out, op->zone);
    wire_put_text(out, op->domain);
    wire_put_text(out, op->flow);
    wire_put_text(out, op->shelf);
    wire_put_span(out, op->value);
    wire_put_span(out, op->expected);
    wire_put_int(out, op->time_ms);
    wire_put_int(out, op->limit);
    wire_put_span(out, op->rows);
    wire_put_span(out, op->envelope);
    wire_put_span(out, op->chunk);
}

bool store_op_get(struct wire *in, struct store_op *op)
{
    *op = (struct store_op){ .kind = (enum store_op_kind)wire_int_below(in, STORE_OP_KINDS) };
    op->id = wire_text(in);
    wire_raw(in, &op->file, sizeof op->file);
    op->opens = wire_int(in) != 0;
    op->frees_space = wire_int(in) != 0;
    op->chunk_number = wire_int(in);
    op->chunk_count = wire_int(in);
    op->length = wire_int(in);
    op->zone = wire_text(in);
    op->domain = wire_text(in);
    op->flow = wire_text(in);
    op->shelf = wire_text(in);
    op->value = wire_span(in);
    op->expected = wire_span(in);
    op->time_ms = wire_int(in);
    op->limit = wire_int(in);
    op->rows = wire_span(in);
    op->envelope = wire_span(in);
    op->chunk = wire_span(in);
    return !in->bad;
}
