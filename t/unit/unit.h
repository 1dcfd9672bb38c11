/* t/unit/unit.h - what every unit test program shares. Each defines add_tests(); main() is here. */
#ifndef GODWIT_T_UNIT_UNIT_H
#define GODWIT_T_UNIT_UNIT_H

#include <check.h>

#include "base/alloc.h"
#include "base/span.h"

void add_tests(TCase *tests);

/* Runs a test once for each row of a table, which it indexes with _i. */
#define add_table_test(tests, test, rows) tcase_add_loop_test(tests, test, 0, (int)COUNT_OF(rows))

#define assert_span(actual, expected)                                                              \
    do {                                                                                           \
        struct span actual_ = (actual);                                                            \
        ck_assert_msg(span_equal(actual_, span_of(expected)), "got \"%.*s\", expected \"%s\"",     \
                      SPAN_ARG(span_head(actual_, 1000)), expected);                               \
    } while (0)

/* Each test then runs in a new working directory, which is removed after it. */
void add_folder_fixture(TCase *tests);

/* For property tests: the same seed gives the same numbers everywhere. */
uint32_t seeded_below(uint64_t *seed, uint32_t bound);

#endif
