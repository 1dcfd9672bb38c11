#include "server/signer/keyring.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/memo.h"

/* Each load under way is a process of the master's. */
enum { MOST_LOADS_AT_ONCE = 16, READ_SIZE = 16 << 10 };
#define KEPT_MS (365 * DAY_MS)
#define PROBLEM_KEPT_MS MINUTE_MS

struct load {
    struct index_entry entry;
    STAILQ_ENTRY(load) link; /* Until the master is asked. */
    ev_io pipe;              /* Active once the master has answered. */
    struct buf files;
    struct buf requests; /* Those that wait for it, each as a span. */
    char domain[];       /* "" for core/dkim. */
};

static struct {
    struct channel *master;
    const struct keyring_events *events;
    struct memo keys;    /* By domain, or by '/', the source and the name. */
    struct memo nearest; /* For a domain with no folder: its parent that has one, or "". */
    struct index loads;
    STAILQ_HEAD(, load) unasked;
    size_t asked;
} keyring;

static void free_keys(void *keys)
{
    domain_keys_free(keys);
}

void keyring_open(struct channel *master, const struct keyring_events *events)
{
    keyring.master = master;
    keyring.events = events;
    memo_init(&keyring.keys, free_keys);
    memo_init(&keyring.nearest, free);
    STAILQ_INIT(&keyring.unasked);
}

static void free_load(struct load *load)
{
    if (ev_is_active(&load->pipe)) {
        ev_io_stop(process_loop, &load->pipe);
        close(load->pipe.fd);
    }
    buf_free(&load->files);
    buf_free(&load->requests);
    free(load);
}

void keyring_close(void)
{
    for (struct load *load; (load = index_any(&keyring.loads)) != NULL;) {
        index_remove(&keyring.loads, &load->entry);
        free_load(load);
    }
    memo_free(&keyring.keys);
    memo_free(&keyring.nearest);
}

static void ask_master(void)
{
    for (struct load *load;
         keyring.asked < MOST_LOADS_AT_ONCE && (load = STAILQ_FIRST(&keyring.unasked)) != NULL;) {
        STAILQ_REMOVE_HEAD(&keyring.unasked, link);
        sign_send_keys_wanted(keyring.master, load->domain);
        keyring.asked++;
    }
}

static void end_load(struct load *load, void (*then)(const struct sign_request *request))
{
    index_remove(&keyring.loads, &load->entry);
    keyring.asked--;
    struct wire requests = { .rest = buf_peek(&load->requests) };
    struct sign_request request;
    while (sign_read_request(&(struct wire){ .rest = wire_span(&requests) }, &request))
        then(&request);
    free_load(load);
    ask_master();
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct load *load = CONTAINER_OF(watcher, struct load, pipe);
    ssize_t got = read(watcher->fd, buf_reserve(&load->files, READ_SIZE), READ_SIZE);
    if (got > 0)
        buf_commit(&load->files, (size_t)got);
    if (got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR)))
        return;
    struct domain_keys *keys = domain_keys_unpack(buf_peek(&load->files));
    if (keys == NULL) {
        log_warn("the DKIM keys of %s were not read in time",
                 load->domain[0] != '\0' ? load->domain : "core/dkim");
        end_load(load, keyring.events->give_up);
        return;
    }
    if (load->domain[0] != '\0')
        domain_keys_warn(keys);
    memo_put(&keyring.keys, span_of(load->domain), keys,
             keys->problem != NULL ? PROBLEM_KEPT_MS : KEPT_MS);
    end_load(load, keyring.events->retry);
}

bool keyring_take_files(struct wire *payload)
{
    struct keys_found found;
    if (!sign_read_keys_found(payload, &found))
        return false;
    struct load *load = index_find(&keyring.loads, span_of(found.wanted));
    if (load == NULL || ev_is_active(&load->pipe))
        return false;
    int fd = found.has_pipe ? channel_take_fd(keyring.master) : -1;
    if (fd >= 0) {
        ev_io_init(&load->pipe, on_readable, fd, EV_READ);
        ev_io_start(process_loop, &load->pipe);
    } else if (strcmp(found.domain, found.wanted) != 0) {
        memo_put(&keyring.nearest, span_of(found.wanted), xstrdup(found.domain), KEPT_MS);
        end_load(load, keyring.events->retry);
    } else {
        end_load(load, keyring.events->give_up);
    }
    return true;
}

bool keyring_is_loading(void)
{
    return keyring.asked > 0;
}

static void wait_for_files(struct span domain, const struct sign_request *request)
{
    struct load *load = index_find(&keyring.loads, domain);
    if (load == NULL) {
        load = xcalloc(1, sizeof *load + domain.len + 1);
        span_copy(load->domain, domain.len + 1, domain);
        index_add(&keyring.loads, &load->entry, span_of(load->domain), load);
        STAILQ_INSERT_TAIL(&keyring.unasked, load, link);
        ask_master();
    }
    struct buf packed = { 0 };
    sign_put_request(&packed, request);
    wire_put_span(&load->requests, buf_peek(&packed));
    buf_free(&packed);
}

const struct domain_keys *keyring_find_files(const struct sign_request *request)
{
    static const struct domain_keys none;
    struct span domain = request->source == KEYS_OF_FOLDER ? span_of(request->domain) : SPAN("");
    const char *nearest = memo_get(&keyring.nearest, domain);
    if (nearest != NULL && nearest[0] == '\0')
        return &none;
    if (nearest != NULL)
        domain = span_of(nearest);
    const struct domain_keys *keys = memo_get(&keyring.keys, domain);
    if (keys == NULL)
        wait_for_files(domain, request);
    return keys;
}

static struct domain_keys *parse_named(const struct sign_request *request)
{
    const char *warning = dkim_selector_warning(span_of(request->selector));
    if (warning != NULL)
        log_warn("keySelector %s: %s", request->selector, warning);
    struct domain_keys *keys = xcalloc(1, sizeof *keys);
    const char *problem;
    keys->items[0].key = dkim_key_parse(request->pem, &problem);
    if (problem == NULL)
        keys->count = 1;
    else
        keys->problem = xstrdup(problem);
    return keys;
}

const struct domain_keys *keyring_find_named(const struct sign_request *request)
{
    char *name = xasprintf("/%u%s", request->source, request->name);
    struct domain_keys *keys = memo_get(&keyring.keys, span_of(name));
    if (keys == NULL && request->pem.len > 0) {
        keys = parse_named(request);
        memo_put(&keyring.keys, span_of(name), keys, KEPT_MS);
    }
    free(name);
    return keys;
}
