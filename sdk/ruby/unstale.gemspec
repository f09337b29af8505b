# frozen_string_literal: true

Gem::Specification.new do |spec|
  spec.name = "unstale"
  spec.version = "0.2.0"
  spec.summary = "Tells unstale, a page cache for Postgres-backed sites, what each render of a Rails site read"
  spec.authors = ["the unstale authors"]
  spec.license = "MIT"
  spec.required_ruby_version = ">= 3.1"
  spec.files = Dir.glob(["lib/**/*.rb", "LICENSE", "README.md"], base: __dir__)
  spec.metadata["rubygems_mfa_required"] = "true"
end
