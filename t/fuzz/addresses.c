/* t/fuzz/addresses.c - envelope addresses, and the lists of them in header fields. */
#include <string.h>

#include "proto/address.h"
#include "proto/address_list.h"
#include "proto/srs.h"
#include "t/fuzz/fuzz.h"

static void rewrite(struct span sender)
{
    struct buf local = { 0 };
    assert(srs_rewrite(sender, "secret", 0, &local));
    assert(strcspn(buf_text(&local), "\r\n") == buf_len(&local));
    buf_free(&local);
}

static void store(struct span address, bool strict)
{
    struct buf stored = { 0 }, again = { 0 };
    if (address_store(address, strict, &stored) == NULL) {
        assert(buf_len(&stored) <= ADDRESS_LIMIT && span_is_utf8(buf_peek(&stored)));
        assert(strcspn(buf_text(&stored), "\r\n") == buf_len(&stored));
        assert(address_store(buf_peek(&stored), false, &again) == NULL);
        assert(span_equal(buf_peek(&stored), buf_peek(&again)));
        rewrite(buf_peek(&stored));
    }
    buf_free(&stored);
    buf_free(&again);
}

void fuzz(struct span input)
{
    store(input, true);
    store(input, false);
    for (struct span address; address_list_next(&input, &address);)
        store(address, false);
}
