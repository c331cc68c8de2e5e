// Package compat tests that what was written against a release keeps working.
// Each surface is listed as lines, one promise a line, and every line of its
// baseline in testdata must still be there.
package compat
