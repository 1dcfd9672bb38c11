#include "server/queue/events/history_index.h"

#include <stdio.h>
#include <string.h>

#include "server/queue/events/history.h"
#include "storage/bson_json.h"

/* A segment is BSON: {newest, records, index}. A shard is too: {bounds: 64-bit times, entries:
 * 32-bit numbers}, both as little-endian binaries. An entry has the upper 24 bits of a term, and
 * below them the number of a block. The term's lowest 5 bits choose the shard. */

enum { BLOCK_MASK = HISTORY_SEGMENT_BLOCKS - 1 };

void history_segment_pack(const struct history_segment *segment, struct buf *out)
{
    bson_move_out(BCON_NEW("newest", BCON_INT64(segment->period.newest_ms), "records",
                           BCON_INT64(segment->record_bytes), "index",
                           BCON_INT64(segment->index_bytes)),
                  out);
}

static int64_t number_at(struct span document, const char *key)
{
    bson_iter_t found;
    int64_t number = bson_find(document, key, &found) ? bson_iter_as_int64(&found) : 0;
    return greater(0, lesser(number, HISTORY_END_MS));
}

struct history_segment history_segment_of(const struct store_record *record)
{
    return (struct history_segment){
        .period = { number_at(record->value, "newest"), history_time_of(record->key) },
        .record_bytes = number_at(record->value, "records"),
        .index_bytes = number_at(record->value, "index"),
    };
}

size_t history_shard_of(uint32_t term)
{
    return term % HISTORY_SHARDS;
}

struct shelf_name history_shard_shelf(size_t shard)
{
    struct shelf_name name;
    snprintf(name.text, sizeof name.text, HISTORY_INDEX_SHELVES "%02u", (unsigned)shard);
    return name;
}

uint32_t history_shard_entry(uint32_t term, size_t block)
{
    return BSON_UINT32_TO_LE((term & ~(uint32_t)BLOCK_MASK) | (uint32_t)block);
}

void history_shard_pack(const int64_t *bounds, size_t blocks, struct span entries, struct buf *out)
{
    uint64_t stored[HISTORY_SEGMENT_BLOCKS + 1];
    for (size_t i = 0; i <= blocks; i++)
        stored[i] = BSON_UINT64_TO_LE((uint64_t)bounds[i]);
    bson_t shard = BSON_INITIALIZER;
    history_append_bytes(&shard, "bounds",
                         (struct span){ (const char *)stored, (blocks + 1) * sizeof *stored });
    history_append_bytes(&shard, "entries", entries);
    bson_move_out(&shard, out);
}

/* Returns how many blocks there are, or 0 if the shard is damaged. */
static size_t read_bounds(struct span shard, int64_t bounds[HISTORY_SEGMENT_BLOCKS + 1])
{
    struct span stored = history_bytes_at(shard, "bounds");
    size_t count = stored.len / sizeof *bounds;
    if (count == 0 || count > HISTORY_SEGMENT_BLOCKS + 1)
        return 0;
    memcpy(bounds, stored.ptr, count * sizeof *bounds);
    for (size_t i = 0; i < count; i++) {
        bounds[i] = (int64_t)BSON_UINT64_FROM_LE((uint64_t)bounds[i]);
        if (bounds[i] <= 0 || bounds[i] >= (i > 0 ? bounds[i - 1] : HISTORY_END_MS))
            return 0;
    }
    return count - 1;
}

void history_shard_absences(struct span shard, uint32_t term, struct buf *periods)
{
    int64_t bounds[HISTORY_SEGMENT_BLOCKS + 1];
    bool present[HISTORY_SEGMENT_BLOCKS] = { false };
    size_t blocks = read_bounds(shard, bounds);
    struct span entries = history_bytes_at(shard, "entries");
    for (size_t at = 0; at + sizeof term <= entries.len; at += sizeof term) {
        uint32_t entry;
        memcpy(&entry, entries.ptr + at, sizeof entry);
        entry = BSON_UINT32_FROM_LE(entry);
        if ((entry ^ term) <= BLOCK_MASK)
            present[entry & BLOCK_MASK] = true;
    }
    for (size_t first = 0, end = 0; first < blocks; first = ++end) {
        while (end < blocks && !present[end])
            end++;
        struct history_period absence = { bounds[first] - 1, bounds[end] };
        if (end > first)
            wire_put_raw(periods, &absence, sizeof absence);
    }
}
