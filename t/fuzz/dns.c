/* t/fuzz/dns.c - a name server's responses. */
#include "server/net/dns_answer.h"
#include "t/fuzz/fuzz.h"

void fuzz(struct span input)
{
    const enum dns_type types[] = {
        DNS_A, DNS_CNAME, DNS_PTR, DNS_MX, DNS_TXT, DNS_AAAA, DNS_TLSA
    };
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        struct dns_answer answer = dns_answer_read(input, types[i]);
        assert(answer.count <= DNS_RECORD_LIMIT && answer.ttl_ms >= 0);
        assert((answer.status == DNS_FOUND) == (answer.count > 0));
        dns_answer_free(&answer);
    }
}
