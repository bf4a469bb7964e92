// Package manifest reads the two files that users write: a Manifest, which says
// what goes into a bundle, and a Cluster, which says what to install where.
// Both are KubeKey's v1alpha2 formats, with some keys added.
//
// A field's YAML key is its json tag or, for what must never be serialised, its
// key tag. The default, enum, range and check tags drive the loader and, with
// the fields' comments, the JSON Schemas. A setting that the bundle, the host
// or the installed cluster decides stays empty when the file leaves it out.
package manifest
