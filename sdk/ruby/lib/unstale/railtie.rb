# frozen_string_literal: true

require "json"
require "openssl"
require "rails"
require "securerandom"

require_relative "callers"
require_relative "fill/browsers"
require_relative "fill/session"
require_relative "fill/tokens"
require_relative "inputs/cache"
require_relative "inputs/files"
require_relative "inputs/random"
require_relative "inputs/react"
require_relative "inputs/services"
require_relative "inputs/signatures"
require_relative "inputs/stream_errors"
require_relative "postgres/active_record"
require_relative "postgres/connection"
require_relative "release"
require_relative "renders"
require_relative "request/rails"
require_relative "self_test"
require_relative "server"

module Unstale
  # Installs the hooks as the application starts. If any cannot be installed, no page is stored.
  class Railtie < Rails::Railtie
    # The oldest and the newest version that the hooks fit.
    FITS = { "rails" => %w[6.1 8.1], "pg" => %w[1.4 1] }.freeze

    def self.install(library)
      version = Gem::Version.new(library == "pg" ? pg_version : Rails.version)
      oldest, newest = FITS.fetch(library)
      if version >= Gem::Version.new(oldest) && version.release < Gem::Version.new("#{newest}.0").bump
        yield
      else
        Renders.unfit = "#{library} #{version}; the agent fits #{oldest} to #{newest}"
      end
    rescue StandardError, LoadError => e
      Renders.unfit = "#{library} could not be hooked: #{e.class}"
    end

    def self.pg_version
      require "pg"
      PG::VERSION
    end

    # An initializer may prepare a statement, and its text is seen only then.
    config.before_initialize { Railtie.install("pg") { Postgres::Connection.install } }

    config.after_initialize do
      Server.install
      Railtie.install("rails") do
        Release.current # now, while the files are those that the application has loaded
        [Postgres::ActiveRecord, Request::Rails, Fill::Session, Fill::Tokens, Fill::Browsers].each(&:install)
        [Inputs::Cache, Inputs::Files, Inputs::Services, Inputs::Signatures].each(&:install)
        [Inputs::Random, Inputs::React, Inputs::StreamErrors].each(&:install)
        SelfTest.run
      end
      Rails.logger&.warn("unstale: no page will be stored: #{Renders.unfit}") if Renders.unfit
    end
  end
end
