#include "server/queue/events/exposition.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

void expose_family(struct exposition *out, const char *name, const char *type, const char *help)
{
    out->family = name;
    buf_printf(&out->text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void append_label_value(struct buf *out, struct span value)
{
    while (value.len > 0) {
        size_t len = utf8_char_length(value);
        if (*value.ptr == '"' || *value.ptr == '\\')
            buf_append_byte(out, '\\');
        buf_append(out, *value.ptr == '\n' ? SPAN("\\n")
                        : len > 0          ? span_head(value, len)
                                           : SPAN("?"));
        value = span_skip(value, len > 0 ? len : 1);
    }
}

void expose_sample(struct exposition *out, const char *const *labels, double value)
{
    buf_append_text(&out->text, out->family);
    for (const char *const *label = labels; label != NULL && *label != NULL; label += 2) {
        buf_printf(&out->text, "%c%s=\"", label == labels ? '{' : ',', label[0]);
        append_label_value(&out->text, span_of(label[1]));
        buf_append_byte(&out->text, '"');
    }
    buf_printf(&out->text, "%s %.15g\n", labels != NULL ? "}" : "", value);
}

void expose_one(struct exposition *out, const char *name, const char *type, const char *help,
                double value)
{
    expose_family(out, name, type, help);
    expose_sample(out, NULL, value);
}

static bool is_bounded(const struct histogram *histogram, size_t bucket)
{
    return bucket < HISTOGRAM_BOUNDS && histogram->bounds[bucket] > 0;
}

void histogram_observe(struct histogram *histogram, double value)
{
    size_t bucket = 0;
    while (is_bounded(histogram, bucket) && value > histogram->bounds[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum += value > 0 ? value : 0;
}

void expose_histogram(struct exposition *out, const char *name, const char *help,
                      const struct histogram *histogram)
{
    expose_family(out, name, "histogram", help);
    uint64_t count = histogram->counts[0];
    for (size_t bucket = 0; is_bounded(histogram, bucket); count += histogram->counts[++bucket])
        buf_printf(&out->text, "%s_bucket{le=\"%g\"} %" PRIu64 "\n", name,
                   histogram->bounds[bucket], count);
    buf_printf(&out->text,
               "%s_bucket{le=\"+Inf\"} %" PRIu64 "\n%s_sum %.15g\n%s_count %" PRIu64 "\n", name,
               count, name, histogram->sum, name, count);
}

static double seconds_of(struct timeval time)
{
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

static void expose_memory(struct exposition *out)
{
    enum { SIZE, RESIDENT, DATA = 5, COLUMNS };
    char line[256];
    FILE *file = fopen("/proc/self/statm", "re");
    if (file == NULL)
        return;
    struct span rest = span_of(fgets(line, sizeof line, file));
    fclose(file);
    uint64_t pages[COLUMNS] = { 0 };
    for (size_t i = 0; i < COLUMNS; i++)
        span_to_u64(span_cut(&rest, ' '), &pages[i]);
    double page = (double)sysconf(_SC_PAGESIZE);
    expose_one(out, "process_resident_memory_bytes", "gauge", "Memory in use.",
               page * (double)pages[RESIDENT]);
    expose_one(out, "process_virtual_memory_bytes", "gauge", "Address space.",
               page * (double)pages[SIZE]);
    expose_one(out, "process_heap_bytes", "gauge", "Data and stack.", page * (double)pages[DATA]);
}

static void expose_descriptors(struct exposition *out)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        expose_one(out, "process_max_fds", "gauge", "The limit on descriptors.",
                   (double)limit.rlim_cur);
    DIR *folder = opendir("/proc/self/fd");
    if (folder == NULL)
        return;
    int count = -1; /* The folder's own. */
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;)
        count += entry->d_name[0] != '.';
    closedir(folder);
    expose_one(out, "process_open_fds", "gauge", "Open descriptors.", count);
}

void expose_process(struct exposition *out)
{
    struct rusage usage = { 0 };
    getrusage(RUSAGE_SELF, &usage);
    double user = seconds_of(usage.ru_utime), system = seconds_of(usage.ru_stime);
    expose_one(out, "process_cpu_user_seconds_total", "counter", "CPU time in the program.", user);
    expose_one(out, "process_cpu_system_seconds_total", "counter", "CPU time in the kernel.",
               system);
    expose_one(out, "process_cpu_seconds_total", "counter", "All CPU time.", user + system);
    expose_memory(out);
    expose_descriptors(out);
}
