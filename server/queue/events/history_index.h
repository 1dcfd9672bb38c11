/* server/queue/events/history_index.h - the stored form of the history's index.
 *
 * A block is a run of records with about HISTORY_BLOCK_WORK of events. A segment is a run of up to
 * 256 blocks, and says which terms each has. Terms are dealt out to shards, so a search reads only
 * one shard of each segment. The index only ever says when a term is absent, and each of its
 * records is true alone. So one that is missing, repeated or expired costs only time.
 *
 * The times here are those of records' keys. On each shelf, a key is history_key_before() of the
 * oldest time that its record covers. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_HISTORY_INDEX_H
#define GODWIT_SERVER_QUEUE_EVENTS_HISTORY_INDEX_H

#include "base/clock.h"
#include "storage/history_shelves.h"
#include "storage/op.h"

/* A history_segment for each segment whose shards are all stored. */
#define HISTORY_SEGMENT_SHELF HISTORY_INDEX_SHELVES "segments"
/* An empty record for each second that has a late record, which the index may not know of. */
#define HISTORY_LATE_SHELF HISTORY_INDEX_SHELVES "late"

#define HISTORY_LATE_MS (5 * SECOND_MS)          /* From a record's time until it is stored. */
#define HISTORY_SETTLED_MS (2 * HISTORY_LATE_MS) /* No newer record is indexed. */

enum { HISTORY_SHARDS = 32, HISTORY_SEGMENT_BLOCKS = 256, HISTORY_BLOCK_WORK = 128 << 10 };

struct history_period {
    int64_t newest_ms, oldest_ms; /* Both are part of it. */
};

struct history_segment {
    struct history_period period;
    int64_t record_bytes, index_bytes; /* As history_bytes_of() counts them. */
};

void history_segment_pack(const struct history_segment *segment, struct buf *out);
struct history_segment history_segment_of(const struct store_record *record);

struct shelf_name {
    char text[32];
};

size_t history_shard_of(uint32_t term);
struct shelf_name history_shard_shelf(size_t shard);
/* What a shard holds to say that the block has the term, in the stored byte order. */
uint32_t history_shard_entry(uint32_t term, size_t block);
/* Block n reaches from bounds[n] - 1 back to bounds[n + 1]. */
void history_shard_pack(const int64_t *bounds, size_t blocks, struct span entries, struct buf *out);
/* Appends each history_period in which no record has the term, newest first. */
void history_shard_absences(struct span shard, uint32_t term, struct buf *periods);

#endif
