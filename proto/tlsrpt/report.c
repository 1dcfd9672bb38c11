#include "proto/tlsrpt/report.h"

#include <inttypes.h>
#include <time.h>
#include <zlib.h>

#include "base/clock.h"
#include "proto/address.h"
#include "proto/header.h"
#include "proto/message_id.h"

enum { GZIP_WINDOW_BITS = 16 + MAX_WBITS, GZIP_MEMORY_LEVEL = 8, BYTES_IN_A_LINE = 57 };

static char *submitter_of(const struct tlsrpt_report *report)
{
    struct buf domain = { 0 };
    address_store_domain(address_domain(span_of(report->from)), &domain);
    char *submitter = span_dup(buf_peek(&domain));
    buf_free(&domain);
    return submitter;
}

static int64_t first_second(const struct tlsrpt_report *report)
{
    return report->start_ms / SECOND_MS;
}

static int64_t last_second(const struct tlsrpt_report *report)
{
    return (report->start_ms + DAY_MS) / SECOND_MS - 1;
}

/* Common readers take no fraction of a second. */
static json_t *json_of_second(time_t second)
{
    struct tm parts = { 0 };
    char text[sizeof "2027-01-01T00:00:00Z"] = "";
    gmtime_r(&second, &parts);
    strftime(text, sizeof text, "%FT%TZ", &parts);
    return json_string(text);
}

static void append_gzipped(struct span text, struct buf *out)
{
    z_stream gzip = { .next_in = (Bytef *)text.ptr, .avail_in = (uInt)text.len };
    if (deflateInit2(&gzip, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS, GZIP_MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        must_allocate(NULL);
    gzip.avail_out = (uInt)deflateBound(&gzip, text.len);
    gzip.next_out = (Bytef *)buf_reserve(out, gzip.avail_out);
    deflate(&gzip, Z_FINISH);
    buf_commit(out, gzip.total_out);
    deflateEnd(&gzip);
}

void tlsrpt_report_write(const struct tlsrpt_report *report, struct buf *out)
{
    char *submitter = submitter_of(report);
    json_t *document = json_pack(
        "{s:o,s:{s:o,s:o},s:o,s:o,s:O}", "organization-name",
        json_of_text(report->organization != NULL ? report->organization : submitter), "date-range",
        "start-datetime", json_of_second(first_second(report)), "end-datetime",
        json_of_second(last_second(report)), "contact-info", json_of_text(report->from),
        "report-id", json_sprintf("%s@%s", report->id, submitter), "policies", report->tally);
    struct buf text = { 0 };
    json_write(document, &text);
    append_gzipped(buf_peek(&text), out);
    buf_free(&text);
    json_decref(document);
    free(submitter);
}

static void write_header(const struct tlsrpt_report *report, const char *submitter, const char *to,
                         int64_t now_ms, struct buf *out)
{
    char date[HEADER_DATE_SIZE];
    header_format_date(date, now_ms);
    buf_printf(out, "From: <%s>\r\nTo: <%s>\r\nDate: %s\r\nMessage-ID: ", report->from, to, date);
    message_id_new(out, "", submitter);
    buf_printf(out,
               "\r\nSubject: Report Domain: %s\r\n Submitter: %s\r\n Report-ID: <%s@%s>\r\n"
               "TLS-Report-Domain: %s\r\n"
               "TLS-Report-Submitter: %s\r\n"
               "TLS-Required: No\r\n"
               "Auto-Submitted: auto-generated\r\n"
               "MIME-Version: 1.0\r\n"
               "Content-Type: multipart/report; report-type=\"tlsrpt\";\r\n"
               " boundary=\"=_%s\"\r\n\r\n",
               report->domain, submitter, report->id, submitter, report->domain, submitter,
               report->id);
}

static void write_attachment(const struct tlsrpt_report *report, const char *submitter,
                             struct buf *out)
{
    buf_printf(out,
               "Content-Type: " TLSRPT_MEDIA_TYPE "\r\n"
               "Content-Transfer-Encoding: base64\r\n"
               "Content-Disposition: attachment;\r\n"
               " filename=\"%s!%s!%" PRId64 "!%" PRId64 "!%s.json.gz\"\r\n\r\n",
               submitter, report->domain, first_second(report), last_second(report), report->id);
    struct buf file = { 0 };
    tlsrpt_report_write(report, &file);
    for (struct span rest = buf_peek(&file); rest.len > 0;
         rest = span_skip(rest, BYTES_IN_A_LINE)) {
        buf_append_base64(out, rest.ptr, span_head(rest, BYTES_IN_A_LINE).len);
        buf_append_text(out, "\r\n");
    }
    buf_free(&file);
}

void tlsrpt_report_write_mail(const struct tlsrpt_report *report, const char *to, int64_t now_ms,
                              struct buf *out)
{
    char *submitter = submitter_of(report);
    write_header(report, submitter, to, now_ms, out);
    buf_printf(out,
               "--=_%s\r\nContent-Type: text/plain; charset=us-ascii\r\n\r\n"
               "The attachment tells how TLS went for a day's mail from %s\r\nto %s.\r\n\r\n"
               "--=_%s\r\n",
               report->id, submitter, report->domain, report->id);
    write_attachment(report, submitter, out);
    buf_printf(out, "--=_%s--\r\n", report->id);
    free(submitter);
}
