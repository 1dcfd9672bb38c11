/* server/ctl/doctor/doctor.h - what the parts of `godwitctl doctor` share. Every check blocks. */
#ifndef GODWIT_SERVER_CTL_DOCTOR_DOCTOR_H
#define GODWIT_SERVER_CTL_DOCTOR_DOCTOR_H

#include "base/json.h"
#include "server/config/config.h"
#include "server/ctl/command.h"
#include "server/net/dns_answer.h"

enum verdict { VERDICT_OK, VERDICT_WARNING, VERDICT_FAILURE, VERDICTS };

#define ADDRESS_ADVICE "run this with --address=IP, the public address that receivers see"

/* An address that receivers see mail come from. */
struct source {
    struct endpoint address;
    char text[INET6_ADDRSTRLEN];
    const char *name;               /* For EHLO. */
    const struct zone_config *zone; /* NULL for one that the operator named. */
};

struct doctor {
    const struct config *config;
    const struct arguments *arguments;
    struct inquiry *inquiry;
    struct source *sources;
    size_t source_count;
    bool lacks_ptr;              /* Some source has no name that leads back to it. */
    const char *return_domain;   /* Or NULL. */
    const char *check, *subject; /* What the next findings are about. */
    json_t *findings;            /* NULL if they are printed as they come. */
    size_t counts[VERDICTS];
};

/* What the checks have shown of one domain. A name is NULL unless its check passed. */
struct standing {
    const char *domain;
    const char *spf_domain, *dkim_domain, *dmarc_domain;
    struct span dmarc_record;
};

/* doctor.c. A warning or a failure reads "what is wrong; what to do". */
void found(struct doctor *doctor, enum verdict verdict, const char *format, ...) PRINTF_LIKE(3);
/* True, after a finding that says so, if `problem` is that this user may not read something. The
 * relay's user may well be able to. */
bool found_denial(struct doctor *doctor, struct span problem, const char *what);
void doctor_turn_to(struct doctor *doctor, const char *check, const char *subject); /* Borrows. */

/* dns.c. Each question is asked once, and its answer lives as long as the inquiry. */
struct inquiry *inquiry_new(const struct config *config, struct buf *error); /* Or NULL. */
void inquiry_free(struct inquiry *inquiry);
const struct dns_answer *inquire(struct inquiry *inquiry, enum dns_type type, const char *name);
const struct dns_answer *inquire_name(struct inquiry *inquiry, const struct endpoint *address);
/* The name's addresses in the family of `like`. */
const struct dns_answer *inquire_addresses(struct inquiry *inquiry, const char *name,
                                           const struct endpoint *like);
bool answer_has_address(const struct dns_answer *answer, const struct endpoint *address);
/* Counts the TXT records of one kind, and gives the last. */
size_t answer_pick(const struct dns_answer *answer, bool (*is_wanted)(struct span text),
                   struct span *record);
/* True, after a finding that says so, if the look-up of that name failed or was not made. */
bool found_dns_outage(struct doctor *doctor, const struct dns_answer *answer, const char *name);

/* spf.c (RFC 7208 4). SPF_UNKNOWN is for what only a real message would settle. */
enum spf_result {
    SPF_PASS,
    SPF_FAIL,
    SPF_SOFTFAIL,
    SPF_NEUTRAL,
    SPF_NONE,
    SPF_TEMPERROR,
    SPF_PERMERROR,
    SPF_UNKNOWN,
};

/* Replaces `why` with the term that decided, or the cause of an error. */
enum spf_result spf_evaluate(struct inquiry *inquiry, const char *domain,
                             const struct endpoint *address, struct buf *why);

/* tenants.c. The API's views of the tenant that may send as a domain, and of the verified domain
 * whose key then signs. Each may be NULL. */
struct tenancy {
    bool is_known; /* The relay has answered. */
    json_t *tenant, *domain;
};

struct tenancy tenancy_of(const struct doctor *doctor, const char *domain);
void tenancy_free(struct tenancy *tenancy);

/* Each of the other files has one kind of check. */
void source_add(struct doctor *doctor, struct source source); /* Fills in its text. */
bool is_private(const struct endpoint *address);
bool is_full_host_name(const char *name);
void check_sources(struct doctor *doctor);  /* Leaves all public ones in doctor->sources. */
void check_ehlo_spf(struct doctor *doctor); /* After the sources. */
void check_domains(struct doctor *doctor, char **given); /* Ends with NULL. After the sources. */
void check_returns(struct doctor *doctor, const char *domain); /* After the sources. */
void check_bulk_rules(struct doctor *doctor, const struct standing *standing);
void check_certificates(struct doctor *doctor);
void check_store(struct doctor *doctor);

#endif
