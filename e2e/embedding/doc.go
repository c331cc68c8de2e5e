// Package embedding tests the two ends as libraries, through their exported API only.
package embedding
