/* t/fuzz/sender_records.c - the TXT records of SPF, DKIM and DMARC. */
#include <string.h>

#include "proto/dkim_record.h"
#include "proto/dmarc.h"
#include "proto/spf.h"
#include "t/fuzz/fuzz.h"

static void read_spf(struct span record)
{
    bool is_good = spf_find_bad_term(record).len == 0;
    struct spf_term term;
    for (struct span terms = spf_terms(record); spf_next(&terms, &term);) {
        assert(term.text.len > 0 && term.target.len < term.text.len);
        assert(term.prefix4 <= 32 && term.prefix6 <= 128);
        assert(!is_good || (term.kind != SPF_MALFORMED && span_is_ascii(term.text)));
    }
}

void fuzz(struct span input)
{
    static struct dkim_key key = { .is_ed25519 = true };
    static const unsigned char seed[32];
    if (key.pair == NULL)
        key.pair = EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, seed, sizeof seed);
    if (dkim_record_check(input, &key, DKIM_SHA256) == NULL)
        assert(memchr(input.ptr, 'p', input.len) != NULL);
    dkim_record_is_testing(input);

    struct dmarc_policy policy;
    if (dmarc_is_record(input) && dmarc_read(input, &policy) == NULL)
        assert(policy.own.len >= strlen("none") && policy.subdomains.len >= strlen("none"));
    if (spf_is_record(input))
        read_spf(input);
}
