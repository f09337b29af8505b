# frozen_string_literal: true

require "digest"
require "find"

module Unstale
  # Which deploy of the site this is. It is part of each page's key, so it must be equal on every host.
  module Release
    COMMIT_VARIABLES = %w[
      HEROKU_BUILD_COMMIT HEROKU_SLUG_COMMIT RENDER_GIT_COMMIT RAILWAY_GIT_COMMIT_SHA KOYEB_GIT_SHA SOURCE_COMMIT
      GIT_REV KAMAL_VERSION
    ].freeze
    # Scripts count, so a new bundle for React's server-side rendering is a new release.
    SOURCE = %r{
      \.(?:rb|ru|erb|haml|slim|jbuilder|builder|liquid|html|[cm]?[jt]sx?|vue|svelte|s?css|svg)\z
      | /locales/.*\.yml\z | \A/app/assets/ | /(?:Gemfile\.lock|manifest\.json)\z
    }x
    DATA = %r{/(?:\.[^/]*|node_modules)(?:/|\z)|\A/(?:log|tmp|storage|files|coverage|public/(?:uploads|system))(?:/|\z)}
    MAX_FILES = 50_000

    class << self
      def current
        @current ||= ENV["UNSTALE_RELEASE"].presence || commit || Renders.aside { digest_files }
      end

      # Whether the file is of those that change only with a deploy.
      def include?(path)
        name = path.delete_prefix(Rails.root.to_s)
        name != path && name.start_with?("/") && SOURCE.match?(name) && !DATA.match?(name)
      end

      private

      def commit = ENV.values_at(*COMMIT_VARIABLES).grep(/\A\h{7,64}\z/).first&.slice(0, 12)

      def digest_files
        root = Rails.root.to_s
        digest = Digest::SHA256.new
        source_files(root).first(MAX_FILES).each do |path|
          digest << "#{path.delete_prefix(root)} #{File.size(path)}\n" << File.binread(path)
        end
        digest.hexdigest[0, 12]
      end

      # In the order of their names. Installed gems are left to Gemfile.lock.
      def source_files(root)
        Enumerator.new do |found|
          Find.find("#{root}/") do |path|
            name = path.scrub.delete_prefix(root)
            Find.prune if DATA.match?(name) || name == "/vendor/bundle"
            found << path if SOURCE.match?(name) && File.file?(path) && File.readable?(path)
          end
        end
      end
    end
  end
end
