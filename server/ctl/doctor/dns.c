/* server/ctl/doctor/dns.c - waits for the relay's resolver, and keeps its answers. */
#include "base/index.h"
#include "base/loop.h"
#include "server/ctl/doctor/doctor.h"
#include "server/net/resolver.h"

/* Name servers that have failed this often and never answered are not waited for again. */
enum { MOST_FAILURES = 4 };

static const char not_asked[] = "not asked";

struct question {
    struct index_entry entry;
    char *key;
    struct dns_answer answer;
};

struct inquiry {
    struct resolver *resolver;
    struct index questions;
    size_t asked, answered;
};

struct inquiry *inquiry_new(const struct config *config, struct buf *error)
{
    loop_open();
    struct resolver *resolver = resolver_new(config, error);
    if (resolver == NULL)
        return NULL;
    struct inquiry *inquiry = xcalloc(1, sizeof *inquiry);
    inquiry->resolver = resolver;
    return inquiry;
}

void inquiry_free(struct inquiry *inquiry)
{
    for (struct question *question; (question = index_any(&inquiry->questions)) != NULL;) {
        index_remove(&inquiry->questions, &question->entry);
        dns_answer_free(&question->answer);
        free(question->key);
        free(question);
    }
    resolver_free(&inquiry->resolver);
    free(inquiry);
}

static void on_answer(void *arg, const struct dns_answer *answer)
{
    struct dns_answer *copy = arg;
    *copy = (struct dns_answer){ .status = answer->status, .error = answer->error };
    for (size_t i = 0; i < answer->count; i++) {
        const struct dns_record *record = &answer->records[i];
        struct dns_record kept = { .address = record->address,
                                   .name = record->name != NULL ? xstrdup(record->name) : NULL };
        buf_append(&kept.data, buf_peek(&record->data));
        dns_answer_add(copy, kept);
    }
    loop_stop();
}

/* For PTR, name is the address as text. */
static void ask(struct inquiry *inquiry, enum dns_type type, const char *name,
                struct dns_answer *answer)
{
    *answer = (struct dns_answer){ .status = DNS_FAILED, .error = not_asked };
    if (inquiry->asked++ >= MOST_FAILURES && inquiry->answered == 0)
        return;
    struct lookup *lookup = NULL;
    struct endpoint address;
    ev_now_update(process_loop);
    if (type == DNS_PTR && endpoint_parse(span_of(name), 0, &address))
        resolver_find_name(inquiry->resolver, &lookup, &address, on_answer, answer);
    else
        resolver_find(inquiry->resolver, &lookup, type, name, on_answer, answer);
    while (lookup != NULL)
        loop_run();
    inquiry->answered += answer->status != DNS_FAILED;
}

const struct dns_answer *inquire(struct inquiry *inquiry, enum dns_type type, const char *name)
{
    char *key = xasprintf("%d %s", type, name);
    struct question *question = index_find(&inquiry->questions, span_of(key));
    if (question != NULL) {
        free(key);
        return &question->answer;
    }
    question = xcalloc(1, sizeof *question);
    question->key = key;
    index_add(&inquiry->questions, &question->entry, span_of(key), question);
    ask(inquiry, type, name, &question->answer);
    return &question->answer;
}

const struct dns_answer *inquire_name(struct inquiry *inquiry, const struct endpoint *address)
{
    char text[INET6_ADDRSTRLEN];
    return inquire(inquiry, DNS_PTR, endpoint_address(address, text));
}

const struct dns_answer *inquire_addresses(struct inquiry *inquiry, const char *name,
                                           const struct endpoint *like)
{
    return inquire(inquiry, like->any.sa_family == AF_INET6 ? DNS_AAAA : DNS_A, name);
}

bool answer_has_address(const struct dns_answer *answer, const struct endpoint *address)
{
    for (size_t i = 0; i < answer->count; i++)
        if (endpoint_same_address(&answer->records[i].address, address))
            return true;
    return false;
}

size_t answer_pick(const struct dns_answer *answer, bool (*is_wanted)(struct span text),
                   struct span *record)
{
    size_t count = 0;
    for (size_t i = 0; i < answer->count; i++) {
        if (is_wanted(buf_peek(&answer->records[i].data))) {
            *record = buf_peek(&answer->records[i].data);
            count++;
        }
    }
    return count;
}

bool found_dns_outage(struct doctor *doctor, const struct dns_answer *answer, const char *name)
{
    if (answer->error == not_asked)
        found(doctor, VERDICT_WARNING,
              "is not checked, as the first %d look-ups all failed; mend those, and run this again",
              MOST_FAILURES);
    else if (answer->status == DNS_FAILED)
        found(doctor, VERDICT_FAILURE,
              "cannot look up %s (%s); check dns.nameservers and that name's servers", name,
              answer->error);
    return answer->status == DNS_FAILED;
}
