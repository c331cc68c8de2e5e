// Package layout tests that imports run in the directions that
// docs/architecture.md describes.
package layout
