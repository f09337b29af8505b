# frozen_string_literal: true

require_relative "fill/answer"
require_relative "inputs/apis"
require_relative "render"
require_relative "request/env"
require_relative "response"
require_relative "signing"

module Unstale
  # The agent's side of docs/agents.md, as the outermost Rack middleware.
  class Server
    SEEN = "unstale.seen" # in the env: a Server further out has dealt with this request

    # What the proxy, or a site that calls this one, asked for.
    # Each header but the first counts only if it starts with the signed nonce.
    Asked = Struct.new(:nonce, :call, :target, :reports, :clues, :off, :note)

    # So that what config.ru puts around the application is watched too.
    module Builder
      def to_app = Server.new(super)
    end

    # For a server that is given the application without Rack::Builder.
    module Application
      def call(env) = Server.new(->(own) { super(own) }).call(env)
    end

    def self.install
      Rack::Builder.prepend(Builder)
      Rails::Application.prepend(Application)
    end

    def initialize(app)
      @app = app
    end

    def call(env)
      # A render may call the application itself, with an env of its own making.
      return @app.call(env) if Renders.owner || env[SEEN]

      env[SEEN] = true
      asked = Renders.guarded { take_headers(env) }
      return greet(asked, env) if asked && env["PATH_INFO"] == Inputs::Apis::GREETING
      return record(env, asked) if asked && wants_log?(asked, env["REQUEST_METHOD"])

      env[Fill::Answer::ASKED] = asked if asked&.note && !Renders.unfit
      Renders.as(Renders::OTHER) { @app.call(env) }
    end

    private

    # They are taken out whether or not they are signed, so that the site cannot show them to anyone.
    def take_headers(env)
      asking, *others = %w[AGENT REPORTS CLUES OFF FILL].map { |name| env.delete("HTTP_UNSTALE_#{name}") }
      return unless asking

      target = "#{env["SCRIPT_NAME"]}#{env["PATH_INFO"]}".b
      target << "?" << env["QUERY_STRING"].b unless env["QUERY_STRING"].to_s.empty?
      nonce, is_call = Signing.verify(asking, target, env["REQUEST_METHOD"])
      return unless nonce

      reports, clues, off, fill = others.map { |header| words_after(nonce, header) }
      Asked.new(nonce, is_call, target, !reports.nil? && !is_call, !clues.nil?, off || [], fill&.first)
    end

    def wants_log?(asked, method) = asked.call ? method != "HEAD" : method == "GET" && !asked.note

    def words_after(nonce, header)
      first, *rest = header&.b&.split
      rest if first == nonce
    end

    def greet(asked, env)
      apis = Inputs::Apis.greet(env["QUERY_STRING"].to_s).presence
      said = Response.acknowledgement(nonce: asked.nonce, apis:)
      [204, { "unstale-agent" => said, "cache-control" => "no-store" }, []]
    end

    def record(env, asked)
      render = Render.new(asked.target, off: asked.off, keeps_clues: asked.clues)
      Renders.start(render)
      Renders.guarded { charge_for_blind_spots(render) }
      # A call's request is the calling site's, and no visitor's. Where the hooks do not fit, no page is stored anyway.
      given = asked.call || Renders.unfit ? env : Request::Env.watch(env, render)
      response = Renders.as(render) { Response.new(render, asked, env, @app.call(given)).to_rack }
    ensure
      Renders.finish(render) unless response
    end

    def charge_for_blind_spots(render)
      render.refuse("unfit-library", Renders.unfit) if Renders.unfit
      render.doubt("file", "Rails reloads its code, as in development") unless Rails.configuration.cache_classes
      %w[pg signatures].each { |name| render.refuse("unfit-library", "#{name} is off") if render.off?(name) }
      render.doubt("file", "files is off") if render.off?("files")
    end
  end
end
