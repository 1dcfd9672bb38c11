/* server/plugin/scanner.h - what core/rspamd and core/clamav do alike. */
#ifndef GODWIT_SERVER_PLUGIN_SCANNER_H
#define GODWIT_SERVER_PLUGIN_SCANNER_H

#include "server/config/config.h"
#include "server/intake/feed.h"
#include "server/intake/upload.h"

/* Part of a scanner's state for one message. */
struct scan {
    struct reader reader;
    const char *scanner;
    char id[QUEUE_ID_SIZE];
    const json_t *envelope; /* Valid while the reader is open. */
    bool defers_on_failure;
    int64_t timeout_ms;
};

bool scanner_looks_at(const struct scanner_config *settings, const json_t *envelope);
bool scanner_decides(const struct scanner_config *settings, const json_t *envelope);

/* Opens the reader, and passes the turn of message:store. Borrows the scanner's name. */
void scan_open(struct scan *scan, const char *scanner, const struct scanner_config *settings,
               struct hook_turn *turn, const struct reader_events *events);
/* Logs the cause and closes the reader. */
void scan_fail(struct scan *scan, const char *cause);

#endif
