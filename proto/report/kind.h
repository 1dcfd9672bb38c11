/* proto/report/kind.h - tells what a message is by who sent it and by its wording, for one that
 * has no fields to say so. */
#ifndef GODWIT_PROTO_REPORT_KIND_H
#define GODWIT_PROTO_REPORT_KIND_H

#include "proto/report/parts.h"
#include "proto/report/report.h"

enum report_kind kind_by_wording(const struct report_parts *parts); /* Never a complaint. */

#endif
