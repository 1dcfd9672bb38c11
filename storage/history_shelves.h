/* storage/history_shelves.h - the shelves of the history. Its index is made from its records, so
 * whoever adds records behind a relay's back drops the index, and the relay makes it again. */
#ifndef GODWIT_STORAGE_HISTORY_SHELVES_H
#define GODWIT_STORAGE_HISTORY_SHELVES_H

#define HISTORY_SHELF "history"
#define HISTORY_INDEX_SHELVES "history-index-" /* Opens the name of each shelf of the index. */

#endif
