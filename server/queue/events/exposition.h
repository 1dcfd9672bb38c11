/* server/queue/events/exposition.h - writes Prometheus's text format. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_EXPOSITION_H
#define GODWIT_SERVER_QUEUE_EVENTS_EXPOSITION_H

#include "base/buf.h"

struct exposition {
    struct buf text;
    const char *family;
};

/* Opens a family, whose samples follow. Borrows name. */
void expose_family(struct exposition *out, const char *name, const char *type, const char *help);
/* labels alternates names and values, and ends with NULL; or is NULL. */
void expose_sample(struct exposition *out, const char *const *labels, double value);
#define LABELS(...) ((const char *const[]){ __VA_ARGS__, NULL })
/* A family of one sample without labels. */
void expose_one(struct exposition *out, const char *name, const char *type, const char *help,
                double value);

enum { HISTOGRAM_BOUNDS = 16 };

struct histogram {
    double bounds[HISTOGRAM_BOUNDS]; /* Rising; the unused are 0. */
    uint64_t counts[HISTOGRAM_BOUNDS + 1];
    double sum;
};

void histogram_observe(struct histogram *histogram, double value);
void expose_histogram(struct exposition *out, const char *name, const char *help,
                      const struct histogram *histogram);

void expose_process(struct exposition *out); /* The process_* family, for this process. */

#endif
