#include "server/net/dns_answer.h"

#define CARES_NO_DEPRECATED
#include <ares.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/clock.h"

enum { CLASS_IN = 1, CODE_NO_ERROR = 0, CODE_NO_DOMAIN = 3 };
enum { FLAG_AUTHORITATIVE = 0x400, FLAG_RECURSIVE = 0x80, FLAG_AUTHENTIC = 0x20, CODE_MASK = 0xf };

/* Turns bad instead of running past the end. */
struct reader {
    struct span response;
    size_t at;
    bool bad;
};

static uint32_t read_number(struct reader *in, size_t size)
{
    uint32_t number = 0;
    in->bad |= in->at + size > in->response.len;
    for (size_t i = 0; i < size && !in->bad; i++)
        number = number << 8 | (unsigned char)in->response.ptr[in->at++];
    return number;
}

/* The caller frees the result. */
static char *read_name(struct reader *in)
{
    const unsigned char *start = (const unsigned char *)in->response.ptr;
    char *expanded = NULL;
    long size = 0;
    if (in->bad || in->at >= in->response.len ||
        ares_expand_name(start + in->at, start, (int)in->response.len, &expanded, &size) !=
            ARES_SUCCESS) {
        in->bad = true;
        return xstrdup("");
    }
    in->at += (size_t)size;
    char *name = xstrdup(expanded);
    ares_free_string(expanded);
    return name;
}

static void read_bytes(struct reader *in, size_t size, struct buf *to)
{
    in->bad |= in->at + size > in->response.len;
    if (in->bad)
        return;
    buf_append(to, (struct span){ in->response.ptr + in->at, size });
    in->at += size;
}

static void read_data(struct reader *in, enum dns_type type, size_t size, struct dns_answer *answer)
{
    if (type == DNS_TXT || type == DNS_TLSA) {
        struct dns_record record = { 0 };
        for (size_t end = in->at + size; in->at < end && !in->bad;)
            read_bytes(in, type == DNS_TXT ? read_number(in, 1) : size, &record.data);
        dns_answer_add(answer, record);
    } else if (type == DNS_MX || type == DNS_PTR || type == DNS_CNAME) {
        struct dns_record record = { .preference = type == DNS_MX ? read_number(in, 2) : 0 };
        record.name = read_name(in);
        dns_answer_add(answer, record);
    } else if (size == (type == DNS_A ? sizeof(struct in_addr) : sizeof(struct in6_addr))) {
        dns_answer_add_address(answer, type, in->response.ptr + in->at);
    } else {
        in->bad = true;
    }
}

static void read_record(struct reader *in, enum dns_type wanted, struct dns_answer *answer)
{
    free(read_name(in));
    uint32_t type = read_number(in, 2);
    uint32_t class = read_number(in, 2);
    uint32_t ttl = read_number(in, 4);
    size_t size = read_number(in, 2);
    size_t end = in->at + size;
    in->bad |= end > in->response.len;
    if (!in->bad && class == CLASS_IN && (type == wanted || type == DNS_CNAME)) {
        /* RFC 2181 8: a TTL with its top bit set counts as zero. */
        int64_t ttl_ms = ttl > INT32_MAX ? 0 : ttl * SECOND_MS;
        if (ttl_ms < answer->ttl_ms)
            answer->ttl_ms = ttl_ms;
        if (type == wanted) {
            read_data(in, wanted, size, answer);
        } else {
            free(answer->alias);
            answer->alias = read_name(in);
        }
    }
    in->bad |= in->at > end;
    in->at = end;
}

/* Why a well-formed response says nothing about the name, or NULL. */
static const char *objection(uint32_t flags, const struct dns_answer *answer)
{
    uint32_t code = flags & CODE_MASK;
    if (code != CODE_NO_ERROR && code != CODE_NO_DOMAIN)
        return "the name server answered with an error";
    if (code == CODE_NO_ERROR && answer->count == 0 && answer->alias == NULL &&
        (flags & (FLAG_AUTHORITATIVE | FLAG_RECURSIVE)) == 0)
        return "the name server does not recurse, and only gave a referral";
    return NULL;
}

struct dns_answer dns_answer_read(struct span response, enum dns_type type)
{
    struct dns_answer answer = { .status = DNS_NO_DATA, .ttl_ms = INT64_MAX };
    struct reader in = { .response = response };
    read_number(&in, 2); /* Id. */
    uint32_t flags = read_number(&in, 2);
    uint32_t questions = read_number(&in, 2);
    uint32_t records = read_number(&in, 2);
    read_number(&in, 4); /* The sizes of the other sections. */
    for (; questions > 0 && !in.bad; questions--) {
        free(read_name(&in));
        read_number(&in, 4);
    }
    for (; records > 0 && !in.bad; records--)
        read_record(&in, type, &answer);
    const char *error = in.bad ? "malformed response" : objection(flags, &answer);
    if (error != NULL) {
        dns_answer_free(&answer);
        return (struct dns_answer){ .status = DNS_FAILED, .error = error };
    }
    if ((flags & CODE_MASK) == CODE_NO_DOMAIN) {
        int64_t ttl_ms = answer.ttl_ms;
        dns_answer_free(&answer);
        answer = (struct dns_answer){ .status = DNS_NO_DOMAIN, .ttl_ms = ttl_ms };
    }
    answer.secure = (flags & FLAG_AUTHENTIC) != 0;
    return answer;
}

void dns_answer_add(struct dns_answer *answer, struct dns_record record)
{
    if (answer->count == DNS_RECORD_LIMIT) {
        free(record.name);
        buf_free(&record.data);
        return;
    }
    answer->records = xreallocarray(answer->records, answer->count + 1, sizeof record);
    answer->records[answer->count++] = record;
    answer->status = DNS_FOUND;
}

void dns_answer_add_address(struct dns_answer *answer, enum dns_type type, const void *bytes)
{
    struct endpoint raw = { .v6 = { .sin6_family = type == DNS_A ? AF_INET : AF_INET6 } };
    if (type == DNS_A)
        memcpy(&raw.v4.sin_addr, bytes, sizeof raw.v4.sin_addr);
    else
        memcpy(&raw.v6.sin6_addr, bytes, sizeof raw.v6.sin6_addr);
    struct dns_record record = { 0 };
    endpoint_from_sockaddr(&raw.any, &record.address);
    dns_answer_add(answer, record);
}

void dns_answer_free(struct dns_answer *answer)
{
    for (size_t i = 0; i < answer->count; i++) {
        free(answer->records[i].name);
        buf_free(&answer->records[i].data);
    }
    free(answer->records);
    free(answer->alias);
    *answer = (struct dns_answer){ 0 };
}

static int compare_names(const void *left, const void *right)
{
    return strcasecmp(*(const char *const *)left, *(const char *const *)right);
}

char *dns_answer_site(const struct dns_answer *answer)
{
    const char *names[DNS_RECORD_LIMIT];
    for (size_t i = 0; i < answer->count; i++)
        names[i] = answer->records[i].name;
    qsort(names, answer->count, sizeof *names, compare_names);
    struct buf joined = { 0 };
    for (size_t i = 0; i < answer->count; i++)
        buf_printf(&joined, "%s%s", i > 0 ? " " : "", names[i]);
    char *hosts = xstrdup(buf_text(&joined));
    buf_free(&joined);
    lower_case(hosts);
    utf8_scrub(hosts);
    return hosts;
}
