#include "proto/address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <idn2.h>
#include <string.h>

enum { LOCAL_LIMIT = 64, LABEL_LIMIT = 63, DOMAIN_LIMIT = 253, STRICT_ADDRESS_LIMIT = 254 };

static const struct address_fault incomplete = { true, "it needs a name, an @ and a domain" };
static const struct address_fault bad_text = { true, "it holds a control byte or is not UTF-8" };
static const struct address_fault stray_dot = { true, "a dot is out of place before the @" };
static const struct address_fault bad_quotes = { true, "its quotes do not match" };
static const struct address_fault needs_quotes = { false, "a character before the @ needs quotes" };
static const struct address_fault bad_domain = { false, "its domain is not a valid name" };
static const struct address_fault bad_literal = { false, "its brackets hold no IP address" };
static const struct address_fault too_long = { false, "it is too long" };

static bool is_printable_text(struct span text)
{
    return !span_has_control(text) && (span_is_ascii(text) || span_is_utf8(text));
}

static const struct address_fault *check_quoted(struct span local)
{
    size_t at = 1;
    while (at < local.len && local.ptr[at] != '"')
        at += local.ptr[at] == '\\' ? 2 : 1;
    return at + 1 == local.len ? NULL : &bad_quotes;
}

static const struct address_fault *check_dot_string(struct span local, bool strict)
{
    for (size_t i = 0; i < local.len; i++) {
        char c = local.ptr[i];
        if (c == '.' && (i == 0 || local.ptr[i - 1] == '.' || (strict && i + 1 == local.len)))
            return &stray_dot;
        if (strchr(" \"(),:;<>@[\\]", c) != NULL)
            return &needs_quotes;
    }
    return NULL;
}

static bool is_label(struct span label, bool strict)
{
    if (label.len == 0 || label.len > LABEL_LIMIT || label.ptr[0] == '-' ||
        label.ptr[label.len - 1] == '-')
        return false;
    for (size_t i = 0; i < label.len; i++) {
        unsigned char c = (unsigned char)label.ptr[i];
        if (!isalnum(c) && c != '-' && (c != '_' || strict))
            return false;
    }
    return true;
}

static bool is_host_name(struct span name, bool strict)
{
    if (name.len == 0 || name.len > DOMAIN_LIMIT || name.ptr[name.len - 1] == '.')
        return false;
    while (name.len > 0)
        if (!is_label(span_cut(&name, '.'), strict))
            return false;
    return true;
}

static bool is_literal(struct span domain)
{
    if (domain.len < 2 || domain.ptr[domain.len - 1] != ']')
        return false;
    struct span inner = { domain.ptr + 1, domain.len - 2 };
    bool v6 = span_starts(inner, "IPv6:");
    char text[INET6_ADDRSTRLEN];
    struct in6_addr parsed;
    return span_copy(text, sizeof text, span_skip(inner, v6 ? strlen("IPv6:") : 0)) &&
           inet_pton(v6 ? AF_INET6 : AF_INET, text, &parsed) == 1;
}

static bool append_a_labels(struct buf *out, struct span domain, bool strict)
{
    char *converted = NULL;
    if (!span_is_ascii(domain)) {
        char text[ADDRESS_LIMIT + 1];
        if (!span_copy(text, sizeof text, domain) ||
            idn2_to_ascii_8z(text, &converted, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL) != IDN2_OK)
            return false;
        domain = span_of(converted);
    }
    bool valid = is_host_name(domain, strict);
    if (valid)
        buf_append_lower(out, domain);
    idn2_free(converted);
    return valid;
}

/* Respells the domain that ends out, unless the result would not convert back to the same. */
static void prefer_u_labels(struct buf *out, size_t domain_start)
{
    const char *a_labels = buf_text(out) + domain_start;
    char *u_labels = NULL;
    struct buf back = { 0 };
    if (idn2_to_unicode_8z8z(a_labels, &u_labels, 0) == IDN2_OK &&
        append_a_labels(&back, span_of(u_labels), false) &&
        span_equal(buf_peek(&back), span_of(a_labels))) {
        buf_truncate(out, domain_start);
        buf_append_text(out, u_labels);
    }
    buf_free(&back);
    idn2_free(u_labels);
}

static const struct address_fault *append_address(struct buf *out, struct span local,
                                                  struct span domain, bool strict)
{
    buf_append(out, local);
    buf_append_byte(out, '@');
    if (domain.ptr[0] == '[') {
        buf_append_lower(out, domain);
        return is_literal(domain) ? NULL : &bad_literal;
    }
    size_t domain_start = buf_len(out);
    if (!append_a_labels(out, domain, strict))
        return &bad_domain;
    if (!span_is_ascii(local))
        prefer_u_labels(out, domain_start);
    return NULL;
}

const struct address_fault *address_store(struct span address, bool strict, struct buf *out)
{
    const char *at = address.len > 0 ? memrchr(address.ptr, '@', address.len) : NULL;
    if (at == NULL || at == address.ptr || at == address.ptr + address.len - 1)
        return &incomplete;
    if (!is_printable_text(address))
        return &bad_text;
    struct span local = span_head(address, (size_t)(at - address.ptr));
    size_t limit = strict ? STRICT_ADDRESS_LIMIT : ADDRESS_LIMIT;
    if (address.len > limit || (strict && local.len > LOCAL_LIMIT))
        return &too_long;

    size_t start = buf_len(out);
    const struct address_fault *fault =
        local.ptr[0] == '"' ? check_quoted(local) : check_dot_string(local, strict);
    if (fault == NULL)
        fault = append_address(out, local, span_skip(address, local.len + 1), strict);
    if (fault == NULL && buf_len(out) - start > limit)
        fault = &too_long;
    if (fault != NULL)
        buf_truncate(out, start);
    return fault;
}

bool address_store_domain(struct span domain, struct buf *out)
{
    return is_printable_text(domain) && append_a_labels(out, domain, false);
}

struct span address_domain(struct span address)
{
    const char *at = address.len > 0 ? memrchr(address.ptr, '@', address.len) : NULL;
    if (at == NULL)
        return SPAN("");
    struct span domain = span_skip(address, (size_t)(at - address.ptr) + 1);
    if (domain.len >= 2 && domain.ptr[0] == '[' && domain.ptr[domain.len - 1] == ']')
        return (struct span){ domain.ptr + 1, domain.len - 2 };
    return domain;
}
