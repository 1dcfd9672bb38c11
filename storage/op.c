#include "storage/op.h"

#include <string.h>

#define ARG(member) PACKED(store_op, member)
#define ARGS(...) ((const struct packed_field[]){ __VA_ARGS__, { 0 } })
#define NO_ARGS ((const struct packed_field[]){ { 0 } })
#define UPLOAD                                                                                     \
    ARG(upload.id), ARG(upload.file), ARG(upload.opens), ARG(upload.frees_space),                  \
        ARG(upload.replaces), ARG(upload.chunk_number), ARG(upload.chunk)
#define RECORD                                                                                     \
    ARG(change_record.shelf), PACKED_STRUCT(store_op, change_record.record, store_record_fields)

static const struct {
    enum { ALONE, BATCHED } runs;
    const struct packed_field *arguments;
} kinds[STORE_OP_KINDS] = {
    [STORE_APPEND] = { BATCHED, ARGS(UPLOAD) },
    [STORE_COMMIT] = { BATCHED,
                       ARGS(UPLOAD, ARG(upload.length), ARG(upload.chunk_count),
                            ARG(upload.began_ms), ARG(upload.envelope), ARG(upload.rows)) },
    [STORE_REMOVE] = { BATCHED, ARGS(ARG(remove.id), ARG(remove.file), ARG(remove.chunk_count),
                                     ARG(remove.rows)) },
    [STORE_PURGE] = { BATCHED, ARGS(ARG(message.id), ARG(message.file)) },
    [STORE_DEFER] = { BATCHED, ARGS(ARG(row_list)) },
    [STORE_MOVE] = { ALONE, ARGS(ARG(row_list)) },
    [STORE_RELEASE] = { BATCHED, ARGS(ARG(row_list)) },
    [STORE_CLAIM] = { BATCHED, ARGS(ARG(claim.zone), ARG(claim.domain), ARG(claim.flow),
                                    ARG(claim.due_by_ms), ARG(claim.limit)) },
    [STORE_CLAIM_EXPIRED] = { ALONE,
                              ARGS(ARG(claim_expired.due_before_ms), ARG(claim_expired.limit)) },
    [STORE_CLAIM_NAMED] = { ALONE, ARGS(ARG(row_list)) },
    [STORE_LIST_CLAIMED] = { ALONE, ARGS(ARG(most_listed), ARG(claimant)) },
    [STORE_LOAD] = { BATCHED, ARGS(ARG(message.id)) },
    [STORE_READ] = { BATCHED, ARGS(ARG(read.id), ARG(read.file), ARG(read.chunk_number)) },
    [STORE_SCAN] = { BATCHED, ARGS(ARG(scan.zone), ARG(scan.due_by_ms), ARG(scan.limit)) },
    [STORE_SCAN_OLDEST] = { BATCHED, ARGS(ARG(scan.zone), ARG(scan.due_by_ms), ARG(scan.limit)) },
    [STORE_WALK] = { BATCHED, ARGS(ARG(walk.zone), ARG(walk.after_domain), ARG(walk.after_flow),
                                   ARG(walk.due_by_ms), ARG(walk.limit)) },
    [STORE_COLLECT] = { ALONE, NO_ARGS },
    [STORE_SWEEP] = { ALONE, NO_ARGS },
    [STORE_COMPACT] = { ALONE, NO_ARGS },
    [STORE_PUT_RECORD] = { BATCHED, ARGS(RECORD) },
    [STORE_DROP_RECORD] = { BATCHED, ARGS(RECORD) },
    [STORE_SWAP_RECORD] = { BATCHED, ARGS(RECORD, ARG(change_record.expected)) },
    [STORE_LIST_RECORDS] = { ALONE, ARGS(ARG(list_records.shelf), ARG(list_records.from_key),
                                         ARG(list_records.limit)) },
    [STORE_NEXT_SHELF] = { ALONE, ARGS(ARG(after_shelf)) },
    [STORE_ADD_SUPPRESSED] = { ALONE, ARGS(ARG(suppressions)) },
    [STORE_DROP_SUPPRESSED] = { ALONE, ARGS(ARG(suppressions)) },
    [STORE_SUPPRESSED_AFTER] = { ALONE,
                                 ARGS(ARG(list_suppressed.beyond), ARG(list_suppressed.limit)) },
    [STORE_SUPPRESSED_BEFORE] = { ALONE,
                                  ARGS(ARG(list_suppressed.beyond), ARG(list_suppressed.limit)) },
    [STORE_MATCH_SUPPRESSED] = { ALONE,
                                 ARGS(ARG(match_suppressed.address), ARG(match_suppressed.domain),
                                      ARG(match_suppressed.limit)) },
    [STORE_FIND] = { ALONE, ARGS(PACKED_STRUCT(store_op, find.search, row_search_fields),
                                 ARG(find.now_ms), ARG(find.limit)) },
    [STORE_TALLY] = { ALONE, ARGS(ARG(tally.from), ARG(tally.now_ms), ARG(tally.limit),
                                  ARG(tally.by_flow)) },
    [STORE_ENVELOPE] = { ALONE, ARGS(ARG(message.id)) },
    [STORE_RENEW] = { BATCHED, ARGS(PACKED_STRUCT(store_op, renew.node, store_node_fields),
                                    ARG(renew.holder), ARG(renew.may_take)) },
    [STORE_ADOPT] = { BATCHED, ARGS(PACKED_STRUCT(store_op, adopt.node, store_node_fields),
                                    ARG(adopt.without_lease), ARG(adopt.limit)) },
    [STORE_ADOPT_DUE] = { BATCHED, ARGS(ARG(adopt_due.instance_id), ARG(adopt_due.zones),
                                        ARG(adopt_due.due_by_ms), ARG(adopt_due.limit)) },
    [STORE_COUNT_ASSIGNED] = { ALONE, NO_ARGS },
    [STORE_LIST_MESSAGES] = { ALONE, ARGS(ARG(list_messages.ids), ARG(list_messages.after_id),
                                          ARG(list_messages.limit)) },
    [STORE_LIST_CHUNKS] = { ALONE, ARGS(ARG(list_chunks.id), ARG(list_chunks.file),
                                        ARG(list_chunks.length), ARG(list_chunks.from_number)) },
    [STORE_LIST_STRAYS] = { ALONE, ARGS(ARG(strays_after)) },
    [STORE_LIST_EXPIRED] = { ALONE, ARGS(ARG(list_expired.after_id), ARG(list_expired.after_file),
                                         ARG(list_expired.limit)) },
    [STORE_LIST_USERS] = { ALONE, NO_ARGS },
    [STORE_COUNT] = { ALONE, ARGS(ARG(most_counted)) },
    [STORE_CHECK] = { ALONE, NO_ARGS },
    [STORE_REBUILD] = { ALONE, NO_ARGS },
    [STORE_ADD_ROWS] = { ALONE, ARGS(ARG(add_rows.id), ARG(add_rows.rows)) },
    [STORE_SET_ENVELOPE] = { ALONE, ARGS(ARG(set_envelope.id), ARG(set_envelope.file),
                                         ARG(set_envelope.envelope)) },
    [STORE_HASTEN] = { ALONE, ARGS(ARG(message.id)) },
    [STORE_TRIM] = { ALONE,
                     ARGS(ARG(trim.id), ARG(trim.file), ARG(trim.length), ARG(trim.chunk_count)) },
    [STORE_EXPIRE_MARKERS] = { ALONE, ARGS(ARG(marked_ids)) },
};

bool store_op_runs_alone(enum store_op_kind kind)
{
    return kinds[kind].runs == ALONE;
}

bool store_op_uploads(const struct store_op *op)
{
    return op->kind == STORE_APPEND || op->kind == STORE_COMMIT;
}

bool store_op_changes_record(const struct store_op *op)
{
    return op->kind == STORE_PUT_RECORD || op->kind == STORE_DROP_RECORD;
}

struct span store_op_rows(const struct store_op *op)
{
    return op->kind == STORE_COMMIT                               ? op->upload.rows
           : op->kind == STORE_REMOVE                             ? op->remove.rows
           : op->kind == STORE_DEFER || op->kind == STORE_RELEASE ? op->row_list
                                                                  : SPAN("");
}

const char *store_op_message_id(const struct store_op *op)
{
    struct store_row row;
    switch (op->kind) {
    case STORE_APPEND:
    case STORE_COMMIT:
        return op->upload.id;
    case STORE_REMOVE:
        return op->remove.id;
    case STORE_READ:
        return op->read.id;
    case STORE_PURGE:
    case STORE_LOAD:
    case STORE_ENVELOPE:
        return op->message.id;
    default:
        return store_row_next(&(struct wire){ .rest = store_op_rows(op) }, &row) ? row.id : "";
    }
}

void store_op_put(struct buf *out, const struct store_op *op)
{
    wire_put_int(out, op->kind);
    fields_put(out, kinds[op->kind].arguments, op);
}

bool store_op_get(struct wire *in, struct store_op *op)
{
    memset(op, 0, sizeof *op);
    op->kind = (enum store_op_kind)wire_int_below(in, STORE_OP_KINDS);
    return fields_get(in, kinds[op->kind].arguments, op);
}

void store_op_fill_texts(struct store_op *op)
{
    fields_fill_texts(kinds[op->kind].arguments, op);
}
